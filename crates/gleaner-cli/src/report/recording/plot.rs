//! Axes and marks, drawn as SVG by `plotters`.

use std::ops::Range;

use maud::PreEscaped;
use plotters::prelude::*;

use crate::report::document::Chart;

pub(super) type Point = (f64, f64);

pub(super) const WIDTH: u32 = 620;

pub(super) struct Axis {
    title: String,
    range: Range<f64>,
    /// How much of the quantity the axis counts as 1, so that ticks fall on round figures.
    unit: f64,
    ticks: usize,
    label: Box<dyn Fn(f64) -> String>,
}

impl Axis {
    pub fn new(
        title: &str,
        range: Range<f64>,
        ticks: usize,
        label: impl Fn(f64) -> String + 'static,
    ) -> Self {
        // Ticks cannot be placed in a range that is empty, or too narrow for the precision of its ends.
        let least = (range.start.abs() * 1e-6).max(1e-9);
        let range = range.start..range.end.max(range.start + least);
        Self { title: title.into(), range, unit: 1.0, ticks, label: Box::new(label) }
    }

    /// In the largest of `units` that `range` reaches twice, or else the first.
    fn scaled(title: &str, range: Range<f64>, units: &[(f64, &str)]) -> Self {
        let (unit, name) = *units.iter().rfind(|(unit, _)| range.end >= 2.0 * unit).unwrap_or(&units[0]);
        let label = |value: f64| ((value * 1e6).round() / 1e6).to_string();
        Self { unit, ..Self::new(&format!("{title} ({name})"), range, 7, label) }
    }

    pub fn seconds(title: &str, range: Range<f64>) -> Self {
        Self::scaled(title, range, &[(1e-6, "µs"), (1e-3, "ms"), (1.0, "s")])
    }

    pub fn bytes(title: &str, most: f64) -> Self {
        let units = [(1024.0, "KiB"), (1024_f64.powi(2), "MiB"), (1024_f64.powi(3), "GiB")];
        Self::scaled(title, 0.0..most.max(1024.0) * 1.05, &units)
    }

    pub fn percent(title: &str) -> Self {
        Self::new(title, 0.0..1.02, 6, |share| format!("{:.0}%", share * 100.0))
    }

    /// Labels only whole numbers.
    pub fn whole(title: &str, range: Range<f64>, label: impl Fn(i64) -> String + 'static) -> Self {
        let ticks = (range.end - range.start + 2.0).min(9.0) as usize;
        let is_whole = |value: f64| (value - value.round()).abs() < 1e-6;
        Self::new(title, range, ticks, move |value| {
            if is_whole(value) { label(value.round() as i64) } else { String::new() }
        })
    }

    fn in_units(&self) -> Range<f64> {
        self.range.start / self.unit..self.range.end / self.unit
    }
}

pub(super) enum Marks {
    Line(Vec<Point>),
    /// A line with the space beneath it tinted.
    Area(Vec<Point>),
    Dots(Vec<Point>),
    /// Each by two opposite corners.
    Boxes(Vec<[Point; 2]>),
}

pub(super) struct Series {
    name: String,
    colour: RGBColor,
    marks: Marks,
}

impl Series {
    pub fn new(name: impl ToString, colour: RGBColor, marks: Marks) -> Self {
        Self { name: name.to_string(), colour, marks }
    }

    fn is_empty(&self) -> bool {
        match &self.marks {
            Marks::Line(points) | Marks::Area(points) | Marks::Dots(points) => points.is_empty(),
            Marks::Boxes(boxes) => boxes.is_empty(),
        }
    }
}

pub(super) fn plot(x: &Axis, y: &Axis, height: u32, series: impl IntoIterator<Item = Series>) -> Chart {
    let series: Vec<_> = series.into_iter().filter(|series| !series.is_empty()).collect();
    let mut svg = String::new();
    draw(SVGBackend::with_string(&mut svg, (WIDTH, height)), x, y, &series)
        .expect("drawing into a string cannot fail");
    let entry = |Series { name, colour: RGBColor(red, green, blue), .. }| {
        (name, format!("rgb({red} {green} {blue})"))
    };
    Chart { svg: PreEscaped(svg), legend: series.into_iter().map(entry).collect() }
}

fn draw<B: DrawingBackend>(backend: B, x: &Axis, y: &Axis, series: &[Series]) -> DrawResult<(), B> {
    let area = backend.into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin_top(8)
        .margin_right(24)
        .x_label_area_size(40)
        .y_label_area_size(66)
        .build_cartesian_2d(x.in_units(), y.in_units())?;
    let text = ("sans-serif", 15).into_font().color(&RGBColor(86, 96, 112));
    (chart.configure_mesh().max_light_lines(0).disable_x_mesh())
        .bold_line_style(RGBColor(230, 233, 238))
        .axis_style(RGBColor(170, 177, 188))
        .set_all_tick_mark_size(3)
        .label_style(text.clone())
        .axis_desc_style(text)
        .x_desc(&x.title)
        .y_desc(&y.title)
        .x_labels(x.ticks)
        .y_labels(y.ticks)
        .x_label_formatter(&|&value| (x.label)(value))
        .y_label_formatter(&|&value| (y.label)(value))
        .draw()?;
    let within = |axis: &Axis, value: f64| value.clamp(axis.range.start, axis.range.end) / axis.unit;
    let place = |&(across, up): &Point| (within(x, across), within(y, up));
    for Series { colour, marks, .. } in series {
        match marks {
            Marks::Line(points) => {
                chart.draw_series(LineSeries::new(points.iter().map(place), colour.stroke_width(2)))
            }
            Marks::Area(points) => chart.draw_series(
                AreaSeries::new(points.iter().map(place), 0.0, colour.mix(0.18)).border_style(colour),
            ),
            Marks::Dots(points) => {
                let radius = if points.len() < 200 { 3 } else { 2 };
                chart.draw_series(points.iter().map(|it| Circle::new(place(it), radius, colour.filled())))
            }
            Marks::Boxes(boxes) => chart.draw_series(
                boxes.iter().map(|it| Rectangle::new(it.each_ref().map(place), colour.filled())),
            ),
        }?;
    }
    area.present()
}

/// Drops the points that would not show. It keeps the first, lowest, highest and last of each column of pixels.
pub(super) fn thin(points: impl IntoIterator<Item = Point>, across: &Range<f64>) -> Vec<Point> {
    let points: Vec<_> = points.into_iter().collect();
    let column =
        |point: &Point| ((point.0 - across.start) / (across.end - across.start) * f64::from(WIDTH)) as u32;
    let extremes = |points: &[Point]| {
        let by_height = |a: &usize, b: &usize| points[*a].1.total_cmp(&points[*b].1);
        let all = 0..points.len();
        let mut kept: Vec<_> = [0, all.end - 1]
            .into_iter()
            .chain(all.clone().min_by(by_height))
            .chain(all.max_by(by_height))
            .collect();
        kept.sort_unstable();
        kept.dedup();
        kept.into_iter().map(|index| points[index]).collect::<Vec<_>>()
    };
    points.chunk_by(|a, b| column(a) == column(b)).flat_map(extremes).collect()
}
