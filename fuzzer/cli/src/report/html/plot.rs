//! One metric over time, as SVG. No text in it comes from a user or a target.

use anyhow::Result;
use kraken_workdir::Sample;
use kraken_workdir::metrics::{Metric, SECONDS, brief};
use plotters::prelude::*;

/// More points than this are thinned out.
const MAX_POINTS: usize = 600;
const LINE_COLOR: RGBColor = RGBColor(0, 114, 178);

/// Plots `metric` over `history`. If it `is_stepped`, the line keeps its value from one sample to the next.
pub(super) fn plot(history: &[Sample], metric: &Metric, is_stepped: bool) -> Result<String> {
    let all: Vec<(f64, f64)> = history.iter().filter_map(|sample| sample.point(metric)).collect();
    let mut points: Vec<_> =
        all.iter().step_by(all.len().div_ceil(MAX_POINTS).max(1)).chain(all.last()).copied().collect();
    if is_stepped {
        points = points.windows(2).flat_map(|pair| [pair[0], (pair[1].0, pair[0].1), pair[1]]).collect();
    }
    // A damaged line may hold any number.
    points.retain(|point| [point.0, point.1].iter().all(|value| (0.0..1e18).contains(value)));
    let (end, top) = points.iter().fold((1.0f64, 1.0f64), |(x, y), point| (x.max(point.0), y.max(point.1)));
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (520, 210)).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(8)
            .margin_right(28)
            .x_label_area_size(22)
            .y_label_area_size(56)
            .build_cartesian_2d(0.0..end, 0.0..top * 1.08)?;
        let whole = |value: &f64, format: &dyn Fn(f64) -> String| {
            if value.fract() == 0.0 { format(*value) } else { String::new() }
        };
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.08))
            .axis_style(BLACK.mix(0.35))
            .label_style(("sans-serif", 15))
            .x_labels(6)
            .y_labels(5)
            .x_label_formatter(&|seconds| whole(seconds, &|seconds| SECONDS.format(seconds)))
            .y_label_formatter(&|value| whole(value, &brief))
            .draw()?;
        chart.draw_series(LineSeries::new(points, LINE_COLOR.stroke_width(2)))?;
        area.present()?;
    }
    Ok(svg)
}
