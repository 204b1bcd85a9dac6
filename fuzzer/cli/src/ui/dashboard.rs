//! Lays a campaign out on one screen. It needs 80 by 24 cells to show everything.

use kraken_os::text::one_line;
use kraken_workdir::metrics::{self, EDGES, Metric, SECONDS, SPEED, brief};
use kraken_workdir::{Finding, Sample, State, Status};
use ratatui::prelude::*;
use ratatui::symbols::Marker;
use ratatui::widgets::{Axis, Block, Chart, Dataset, GraphType, Paragraph, Row, Table};

use super::{part, table_lines, targets};

/// The width of a worker's entry with all its figures.
const WIDE_COLUMN: usize = 39;
/// The width of a worker's entry with only its speed.
const NARROW_COLUMN: usize = 7;

/// All that the dashboard shows.
#[derive(Debug, Default)]
pub(super) struct Dashboard {
    status: Status,
    /// Each worker's executions a second.
    speeds: Vec<f64>,
    pub history: Vec<Sample>,
    pub findings: Vec<Finding>,
    /// The last line that was printed.
    pub note: String,
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn titled(title: String) -> Block<'static> {
    Block::bordered().title(format!(" {title} ").bold())
}

impl Dashboard {
    /// Takes a new status, and works out each worker's speed since the last one.
    pub(super) fn update(&mut self, status: &Status) {
        let elapsed = status.seconds - self.status.seconds;
        if elapsed > 0.0 {
            let before =
                |nth: usize| self.status.worker_details.get(nth).map(|worker| worker.counts.executions);
            let executions = status.worker_details.iter().enumerate().map(|(nth, worker)| {
                before(nth).map_or(0, |before| worker.counts.executions.saturating_sub(before))
            });
            self.speeds = executions.map(|executions| executions as f64 / elapsed).collect();
        }
        let last = self.history.last().and_then(|sample| sample.point(&SECONDS));
        if last.is_none_or(|(seconds, _)| Sample::is_due(seconds, status)) {
            self.history.push(Sample::of(status));
        }
        self.status = status.clone();
    }

    fn header(&self) -> Paragraph<'_> {
        use metrics::*;
        let status = &self.status;
        let figures = |parts: Vec<(&'static str, String)>| {
            Line::from_iter(
                parts
                    .into_iter()
                    .flat_map(|(label, value)| [format!(" {label} ").into(), value.bold(), " ".into()]),
            )
        };
        let alone = |metric: Metric| part(status, &metric, None);
        let state = if status.running { "running" } else { "stopped" };
        Paragraph::new(vec![
            Line::from(vec![
                " kraken ".cyan().bold(),
                format!(" {} ({state})  {} ", one_line(status.name()), EXECUTIONS.label).into(),
                EXECUTIONS.show(status).bold(),
            ]),
            figures([SECONDS, STAGNATION, NEXT_EDGE].map(alone).into()),
            figures([REGIONS, CORPUS, STABILITY, CONTRIBUTION].map(alone).into()),
        ])
    }

    fn plot(&self, metric: &Metric, whole: Option<&Metric>, color: Color, area: Rect, buffer: &mut Buffer) {
        let now = Sample::of(&self.status);
        let points: Vec<(f64, f64)> =
            self.history.iter().chain([&now]).filter_map(|sample| sample.point(metric)).collect();
        let (end, top) =
            points.iter().fold((1.0f64, 1.0f64), |(x, y), point| (x.max(point.0), y.max(point.1)));
        let line =
            Dataset::default().marker(Marker::Braille).graph_type(GraphType::Line).style(color).data(&points);
        let (label, value) = part(&self.status, metric, whole);
        let reach = metrics::REACHABLE_EDGES;
        let within = whole.and(reach.of(&self.status)).map(|edges| format!(" {} {edges} ", reach.label));
        Chart::new(vec![line])
            .block(
                titled(format!("{label} {value}"))
                    .title_bottom(within.unwrap_or_default())
                    .title_bottom(Line::from(format!(" {} ", SECONDS.format(end))).right_aligned()),
            )
            .x_axis(Axis::default().bounds([0.0, end]))
            .y_axis(Axis::default().bounds([0.0, top]).labels(["0".into(), brief(top)]))
            .render(area, buffer);
    }

    fn workers(&self, area: Rect) -> Paragraph<'_> {
        let workers = &self.status.worker_details;
        let width = usize::from(area.width.saturating_sub(2));
        let rows = usize::from(area.height.saturating_sub(3));
        let cell = if workers.len() <= width / WIDE_COLUMN * rows { WIDE_COLUMN } else { NARROW_COLUMN };
        let mut cells: Vec<String> = (workers.iter().zip(0..))
            .map(|(worker, nth)| {
                let speed = brief(self.speeds.get(nth).copied().unwrap_or(0.0));
                let corpus = brief(worker.counts.corpus as f64);
                let restarts = brief(worker.counts.restarts as f64);
                if cell == WIDE_COLUMN {
                    format!("#{nth} {speed}/s, {corpus} inputs, {restarts} restarts")
                } else {
                    speed
                }
            })
            .collect();
        let room = (width / cell * rows).max(1);
        if cells.len() > room {
            cells.splice(room - 1.., [format!("+{}", workers.len() + 1 - room)]);
        }
        let decision = match self.status.decision.as_str() {
            "" => "the annealer has not decided yet".into(),
            decision => format!("annealer: {}", one_line(decision)),
        };
        let rows = cells
            .chunks((width / cell).max(1))
            .map(|row| Line::from_iter(row.iter().map(|text| format!("{text:<cell$}"))));
        let (label, value) = part(&self.status, &metrics::WORKERS, Some(&metrics::MAX_WORKERS));
        Paragraph::new([Line::from(decision).yellow()].into_iter().chain(rows).collect::<Vec<_>>())
            .block(titled(format!("{label} {value}")))
    }

    /// A row for each target, in `height` cells with the border. If not all fit, the running ones come first.
    fn targets(&self, height: u16) -> Paragraph<'_> {
        /// A longer name would push the figures off a screen of 80 columns.
        const MAX_NAME: usize = 22;
        let mut shown = Vec::from_iter(&self.status.targets);
        let room = usize::from(height.saturating_sub(3));
        let mut title = format!(
            "targets {}, workers {} of {}",
            shown.len(),
            self.status.workers,
            self.status.max_workers
        );
        if shown.len() > room {
            title += &format!(" (`kraken status` lists {} more)", shown.len() - room);
            shown.sort_by_key(|target| {
                (target.state != State::Running, target.state != State::Failed, target.status.findings == 0)
            });
            shown.truncate(room);
        }
        let row = |target| {
            let mut cells = targets::row(target);
            let extra = cells[0].chars().count().saturating_sub(MAX_NAME);
            if extra > 0 {
                cells[0] = ['…'].into_iter().chain(cells[0].chars().skip(extra + 1)).collect();
            }
            cells
        };
        let styles = shown.iter().map(|target| match target.state {
            State::Running => Style::new().green(),
            State::Failed => Style::new().red(),
            _ => Style::new(),
        });
        let lines = table_lines(targets::HEAD, shown.iter().copied().map(row)).into_iter();
        let lines = lines
            .zip([Style::new().bold()].into_iter().chain(styles))
            .map(|(line, style)| Line::styled(line, style));
        Paragraph::new(Vec::from_iter(lines)).block(titled(title))
    }

    /// Each role's time and yield, in as many lines of `width` cells as they need.
    fn roles(&self, width: usize) -> Vec<Line<'_>> {
        let mut lines: Vec<Line> = Vec::new();
        for words in self.status.roles_in_words() {
            let entry = format!(" {} ", one_line(&words));
            match lines.last_mut().filter(|line| line.width() + entry.len() <= width) {
                Some(line) => line.push_span(entry),
                None => lines.push(entry.into()),
            }
        }
        lines
    }

    /// The table of the open findings, with the latest first.
    fn findings(&self, area: Rect) -> Table<'_> {
        let shown = self
            .findings
            .iter()
            .rev()
            .filter(|finding| finding.record.state.is_open())
            .take(area.height.into());
        let width = shown.clone().map(|finding| finding.id.len().min(40) as u16).max().unwrap_or(0);
        let rows = shown.map(|finding| {
            let place = finding.place(1, |frame| match frame.place() {
                Some(place) => format!("{} {}", file_name(&place), frame.function),
                None => frame.function.clone(),
            });
            Row::new([one_line(&finding.id).red(), one_line(&place).into()])
        });
        let (label, value) = part(&self.status, &metrics::FINDINGS, None);
        Table::new(rows, [Constraint::Length(width), Constraint::Fill(1)])
            .block(titled(format!("{label} {value}")))
    }
}

impl Widget for &Dashboard {
    fn render(self, area: Rect, buffer: &mut Buffer) {
        use Constraint::{Fill, Length};
        let rows =
            self.status.worker_details.len().div_ceil((usize::from(area.width) / WIDE_COLUMN).max(1)).max(1);
        let has_parts = self.status.has_parts();
        let target_rows = self.status.targets.len().min(usize::from(area.height.saturating_sub(16).max(1)));
        let workers =
            Length(3 + if has_parts { target_rows as u16 } else { (rows as u16).min(area.height / 8) });
        let role_lines = if has_parts { Vec::new() } else { self.roles(area.width.into()) };
        let [header, plots, workers, roles, findings, footer] = Layout::vertical([
            Length(3),
            Fill(3),
            workers,
            Length(role_lines.len() as u16),
            Fill(2),
            Length(1),
        ])
        .areas(area);
        let [edges, speed] = Layout::horizontal([Fill(1); 2]).areas(plots);
        self.header().render(header, buffer);
        self.plot(&EDGES, Some(&metrics::TOTAL_EDGES), Color::Green, edges, buffer);
        self.plot(&SPEED, None, Color::Cyan, speed, buffer);
        if has_parts { self.targets(workers.height) } else { self.workers(workers) }.render(workers, buffer);
        Paragraph::new(role_lines).render(roles, buffer);
        Widget::render(self.findings(findings), findings, buffer);
        Line::from(vec![" Ctrl-C ends ".reversed(), format!(" {}", one_line(&self.note)).into()])
            .render(footer, buffer);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn text(dashboard: &Dashboard, width: u16, height: u16) -> String {
        let mut buffer = Buffer::empty(Rect::new(0, 0, width, height));
        dashboard.render(buffer.area, &mut buffer);
        buffer.content.iter().map(|cell| cell.symbol()).collect()
    }

    #[test]
    fn a_large_campaign_fits_80_by_24_and_no_size_is_too_small() {
        let worker = json!({"pid": 1, "executions": 1, "rounds": 1, "corpus": 1, "restarts": 1});
        let status = json!({
            "target": "/a/\u{1b}[2J", "seconds": 604800, "seconds_since_new_edge": 500000,
            "executions": 123456789012345u64, "stability": 1, "regions": 1000000, "corpus": 200000,
            "contribution_ratio": 0.5, "worker_details": vec![worker; 100],
            "roles": {"plain": {"seconds": 3, "edges": 9}, "subset": {"seconds": 1, "edges": 4, "findings": 2}},
        });
        let mut dashboard = Dashboard::default();
        dashboard.update(&serde_json::from_value(status).unwrap());
        let screen = text(&dashboard, 80, 24);
        for part in
            [r"\u{1b}[2J", "168:00:00", "100.0%", "50.0%", "+68", "findings 0", "subset 25% +4 edges 2 found"]
        {
            assert!(screen.contains(part), "{part} is not in {screen}");
        }
        for (width, height) in (0..45).flat_map(|width| (0..26).map(move |height| (width, height))) {
            assert!(!text(&dashboard, width, height).contains('\x1b'));
        }
    }

    #[test]
    fn a_project_has_a_row_for_each_target_and_shows_the_running_ones_if_not_all_fit() {
        let target = |nth| {
            let status = Status { running: nth == 150, workers: 2, edges: nth, ..Status::default() };
            kraken_workdir::TargetStatus::alone(
                &format!("a_long_name_with_\u{1b}[2J_for_target_{nth}"),
                "address",
                &status,
            )
        };
        let mut dashboard = Dashboard::default();
        for (targets, parts) in
            [(8, ["target_0 ", "target_7 "]), (200, ["target_150  2 running", "lists 192 more"])]
        {
            dashboard.update(&Status { targets: (0..targets).map(target).collect(), ..Status::default() });
            let screen = text(&dashboard, 80, 24);
            assert!(parts.iter().all(|part| screen.contains(part)), "{screen}");
            assert!((0..30).all(|size| !text(&dashboard, 3 * size, size).contains('\x1b')));
        }
    }
}
