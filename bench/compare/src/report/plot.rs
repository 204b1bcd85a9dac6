//! Median coverage over time, as SVG.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use super::summary::Summary;

/// Okabe and Ito's colours, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 7] = [
    RGBColor(213, 94, 0),
    RGBColor(0, 114, 178),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

pub fn draw(summary: &Summary, path: &Path) -> Result<()> {
    let curves: Vec<_> = summary.samples.iter().map(|sample| sample.curve()).collect();
    let (end, top) =
        curves.iter().flatten().fold((0.0, 1.0), |(x, y), point| (point.0.max(x), point.1.max(y)));

    let area = SVGBackend::new(path, (720, 420)).into_drawing_area();
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(summary.library, ("sans-serif", 20))
        .margin(16)
        .x_label_area_size(40)
        .y_label_area_size(64)
        .build_cartesian_2d(0.0..end, 0.0..top * 1.05)?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_desc("seconds")
        .y_desc("branches (median)")
        .y_label_formatter(&|branches| format!("{branches:.0}"))
        .draw()?;
    for ((sample, curve), colour) in summary.samples.iter().zip(curves).zip(COLOURS.iter().cycle()) {
        let style = colour.stroke_width(2);
        chart
            .draw_series(LineSeries::new(curve, style))?
            .label(&sample.contender.name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::LowerRight)
        .background_style(WHITE)
        .draw()?;
    Ok(area.present()?)
}
