//! A recording's charts. Each has a bounded number of marks however long the run, and hides no long pause.

use std::ops::Range;
use std::time::Duration;

use gleaner_core::memory::Bytes;
use gleaner_core::observe::{Kind, Phase};
use plotters::style::RGBColor;

use super::Run;
use super::plot::{Axis, Marks, Point, Series, plot, thin};
use super::read::{Pause, Span};
use crate::report::document::{Body, Chart, Section};
use crate::report::units::{number, round_time, total};

const HEIGHT: u32 = 220;
const MOST_BARS: usize = 130;

// Colour-blind readers can tell these colours apart.
const BLUE: RGBColor = RGBColor(0, 114, 178);
const SKY: RGBColor = RGBColor(86, 180, 233);
const GREEN: RGBColor = RGBColor(0, 158, 115);
const ORANGE: RGBColor = RGBColor(230, 159, 0);
const RED: RGBColor = RGBColor(213, 94, 0);
const PINK: RGBColor = RGBColor(204, 121, 167);
const GREY: RGBColor = RGBColor(130, 138, 150);
const PALE: RGBColor = RGBColor(218, 222, 228);

fn phase_colour(phase: Phase) -> RGBColor {
    match phase {
        Phase::Stop => RED,
        Phase::Roots => ORANGE,
        Phase::Evacuate => BLUE,
        Phase::Mark => GREEN,
        Phase::Compact => PINK,
        Phase::Reclaim => SKY,
        _ => GREY,
    }
}

fn kind_colour(kind: Option<Kind>) -> RGBColor {
    match kind {
        Some(Kind::Young) => BLUE,
        Some(Kind::MarkStart | Kind::Preclean) => SKY,
        Some(Kind::Remark) => GREEN,
        Some(Kind::Mixed) => ORANGE,
        Some(Kind::Full) => PINK,
        _ => GREY,
    }
}

pub(super) fn all(run: &Run<'_>) -> Vec<Section> {
    let charts = [heap, pauses, phases, utilisation, ages, survival, regions];
    charts.iter().filter(|_| !run.pauses.is_empty()).filter_map(|chart| chart(run)).collect()
}

fn section(
    title: &'static str,
    caption: impl Into<String>,
    x: &Axis,
    y: &Axis,
    series: impl IntoIterator<Item = Series>,
) -> Option<Section> {
    Some(Section { title, caption: caption.into(), body: Body::Chart(plot(x, y, HEIGHT, series)) })
}

fn height(size: Bytes) -> f64 {
    size.get() as f64
}

fn highest<'a>(points: impl IntoIterator<Item = &'a Point>) -> f64 {
    points.into_iter().map(|point| point.1).fold(0.0, f64::max)
}

impl Run<'_> {
    fn seconds(&self) -> Range<f64> {
        self.period.start.as_secs_f64()..self.period.end.as_secs_f64()
    }

    fn time_axis(&self) -> Axis {
        Axis::seconds("time", self.seconds())
    }
}

fn heap(run: &Run<'_>) -> Option<Section> {
    let at = |time: Duration, size| (time.as_secs_f64(), height(size));
    let used = run.pauses.iter().flat_map(|it| [at(it.span.start, it.before), at(it.span.end(), it.after)]);
    let ends = run.pauses.iter().skip(1).map(|next| next.span.end()).chain([run.period.end]);
    let capacity = run
        .pauses
        .iter()
        .zip(ends)
        .flat_map(|(it, until)| [at(it.span.end(), it.capacity), at(until, it.capacity)]);
    let (used, capacity) = (thin(used, &run.seconds()), thin(capacity, &run.seconds()));
    let y = Axis::bytes("size", highest(used.iter().chain(&capacity)));
    let series = [
        Series::new("in use", BLUE, Marks::Area(used)),
        Series::new("capacity", GREY, Marks::Line(capacity)),
    ];
    section(
        "Heap size",
        "Bytes in objects, live or not, before and after each collection.",
        &run.time_axis(),
        &y,
        series,
    )
}

fn pauses(run: &Run<'_>) -> Option<Section> {
    let of_kind = |kind: Option<Kind>| {
        let pauses = run.pauses.iter().filter(|pause| pause.kind == kind);
        let points = pauses.map(|pause| (pause.span.start.as_secs_f64(), pause.length().as_secs_f64()));
        Series::new(
            kind.map_or("other", Kind::name),
            kind_colour(kind),
            Marks::Dots(thin(points, &run.seconds())),
        )
    };
    let (longest, Range { start, end }) = (run.longest()?.length(), run.seconds());
    // A goal far above every pause would flatten them all.
    let shown_goal = run.goal().filter(|&goal| goal <= longest * 10);
    let caption = match (run.goal(), shown_goal) {
        (Some(goal), Some(_)) => format!("Each pause, against the goal of {}.", round_time(goal)),
        (Some(goal), None) => {
            format!("Each pause. All are under a tenth of the goal of {}.", round_time(goal))
        }
        (None, _) => "Each pause. This run had no goal.".into(),
    };
    let line = |goal: Duration| {
        Series::new("goal", RED, Marks::Line([start, end].map(|x| (x, goal.as_secs_f64())).into()))
    };
    let y = Axis::seconds("pause", 0.0..longest.max(shown_goal.unwrap_or_default()).as_secs_f64() * 1.08);
    let series = Kind::ALL.iter().copied().map(Some).chain([None]).map(of_kind).chain(shown_goal.map(line));
    section("Pauses", caption, &run.time_axis(), &y, series)
}

fn phases(run: &Run<'_>) -> Option<Section> {
    let group = run.pauses.len().div_ceil(MOST_BARS);
    let first = run.pauses[0].number as f64;
    let mut boxes = vec![Vec::new(); Phase::ALL.len()];
    for (index, pauses) in run.pauses.chunks(group).enumerate() {
        let (pause, left) =
            (pauses.iter().max_by_key(|pause| pause.length())?, first + (index * group) as f64 - 0.5);
        let gap = if run.pauses.len() <= MOST_BARS / 2 { 0.1 } else { 0.0 };
        let mut floor = 0.0;
        for (boxes, &phase) in boxes.iter_mut().zip(Phase::ALL) {
            let top = floor + pause.time_in(phase).as_secs_f64();
            boxes.extend(
                (top > floor).then_some([(left + gap, floor), (left + pauses.len() as f64 - gap, top)]),
            );
            floor = top;
        }
    }
    let caption = match group {
        1 => "A bar for each pause.".into(),
        _ => format!("A bar for the longest of every {} pauses. `--collections` zooms in.", number(group)),
    };
    let x = Axis::whole("collection", first - 0.5..first + run.pauses.len() as f64 - 0.5, number);
    let y = Axis::seconds("pause", 0.0..run.longest()?.length().as_secs_f64() * 1.08);
    let series = Phase::ALL
        .iter()
        .zip(boxes)
        .map(|(&phase, boxes)| Series::new(phase, phase_colour(phase), Marks::Boxes(boxes)));
    section("Phases", caption, &x, &y, series)
}

fn utilisation(run: &Run<'_>) -> Option<Section> {
    const STEPS: u32 = 48;
    // The axis is in powers of ten of a second.
    let shortest = run.longest()?.length().as_secs_f64().log10().floor().max(-6.0) - 0.5;
    let longest = Some(run.length().as_secs_f64().log10()).filter(|&longest| longest > shortest)?;
    let power = |step| shortest + (longest - shortest) * f64::from(step) / f64::from(STEPS);
    let windows: Vec<_> = (0..=STEPS).map(|step| Duration::from_secs_f64(10_f64.powf(power(step)))).collect();
    let points = (0..).zip(run.minimum_utilisation(&windows)).map(|(step, (_, share))| (power(step), share));
    let x = Axis::whole("window", shortest..longest, |power| {
        round_time(Duration::from_secs_f64(10_f64.powi(power as i32)))
    });
    let series = [Series::new("minimum mutator utilisation", GREEN, Marks::Area(points.collect()))];
    let caption = "The least share of any window of that length that pauses left to the program.";
    section("Utilisation", caption, &x, &Axis::percent("left to the program"), series)
}

fn ages(run: &Run<'_>) -> Option<Section> {
    let thresholds = || run.pauses.iter().filter_map(|pause| pause.threshold);
    let (least, most) = (thresholds().min()?, thresholds().max()?);
    let oldest = run.pauses.iter().map(|pause| pause.ages.len()).max()?.clamp(4, 16);
    let of_age =
        |age: usize| total(run.pauses.iter().filter_map(|pause| pause.ages.get(age).copied())) as f64;
    let bars: Vec<_> =
        (0..oldest).map(|age| [(age as f64 - 0.4, 0.0), (age as f64 + 0.4, of_age(age))]).collect();
    let range = if least == most { most.to_string() } else { format!("{least} to {most}") };
    let caption = format!("Bars that stay level are long-lived objects. The tenuring threshold was {range}.");
    let x = Axis::whole("pauses survived before", -0.5..oldest as f64 - 0.5, number);
    let y = Axis::bytes("survived", highest(bars.iter().flatten()));
    section(
        "Ages",
        caption,
        &x,
        &y,
        [Series::new("young objects that survived, in all pauses", BLUE, Marks::Boxes(bars))],
    )
}

fn survival(run: &Run<'_>) -> Option<Section> {
    let evacuations = || run.pauses.iter().filter(|pause| pause.threshold.is_some());
    evacuations().next()?;
    let points = |size: fn(&Pause) -> Bytes| {
        thin(evacuations().map(|pause| (pause.span.start.as_secs_f64(), height(size(pause)))), &run.seconds())
    };
    let (young, old) =
        (points(|it| it.size(|worker| worker.survived)), points(|it| it.size(|worker| worker.promoted)));
    let y = Axis::bytes("copied", highest(young.iter().chain(&old)));
    let series = [
        Series::new("stayed young", SKY, Marks::Dots(young)),
        Series::new("promoted", ORANGE, Marks::Dots(old)),
    ];
    section("Survival", "What each pause copied, which is what makes it long.", &run.time_axis(), &y, series)
}

fn regions(run: &Run<'_>) -> Option<Section> {
    const MOST_ROWS: usize = 86;
    const USES: [(u8, &str, RGBColor); 5] = [
        (b'y', "young", SKY),
        (b'o', "old", BLUE),
        (b'c', "candidate", ORANGE),
        (b'L', "large", PINK),
        (b'.', "free", PALE),
    ];
    let mut maps: Vec<_> = run.pauses.iter().filter(|pause| !pause.regions.is_empty()).collect();
    let Range { start, end } = run.seconds();
    maps.dedup_by_key(|pause| {
        ((pause.span.start.as_secs_f64() - start) / (end - start) * MOST_BARS as f64) as usize
    });
    let tallest = maps.iter().map(|pause| pause.regions.len()).max()?;
    let step = tallest.div_ceil(MOST_ROWS);
    let mut boxes = USES.map(|_| Vec::new());
    let mut left = start;
    for pause in maps {
        let (right, mut floor) = (pause.span.start.as_secs_f64(), 0);
        let letters: Vec<u8> = pause.regions.bytes().step_by(step).collect();
        for stretch in letters.chunk_by(u8::eq) {
            let top = floor + stretch.len() * step;
            if let Some(position) = USES.iter().position(|&(letter, ..)| letter == stretch[0]) {
                boxes[position].push([(left, floor as f64), (right, top as f64)]);
            }
            floor = top;
        }
        left = right;
    }
    let series = USES
        .into_iter()
        .zip(boxes)
        .map(|((_, name, colour), boxes)| Series::new(name, colour, Marks::Boxes(boxes)));
    let caption = "What regions held when a pause began, in order of address. A large heap is sampled.";
    section(
        "Region map",
        caption,
        &run.time_axis(),
        &Axis::whole("region", 0.0..tallest as f64, number),
        series,
    )
}

/// One pause: a row for its phases, and one for each worker.
pub(super) fn timeline(pause: &Pause) -> Chart {
    let bar = |row: f64, span: Span| {
        let [left, right] =
            [span.start, span.end()].map(|it| it.saturating_sub(pause.span.start).as_secs_f64());
        [(left, -row - 0.35), (right, -row + 0.35)]
    };
    let of_phase = |&phase: &Phase| {
        let spans =
            pause.phases.iter().filter(|&&(each, span)| each == phase && span.start < pause.span.end());
        Series::new(
            phase,
            phase_colour(phase),
            Marks::Boxes(spans.map(|&(_, span)| bar(0.0, span)).collect()),
        )
    };
    let (mut working, mut idle) = (Vec::new(), Vec::new());
    for &(span, ref worker) in &pause.workers {
        let (row, length) = (f64::from(worker.index) + 1.0, span.length.saturating_sub(worker.termination));
        working.push(bar(row, Span { length, ..span }));
        idle.extend(
            (length < span.length)
                .then(|| bar(row, Span { start: span.start + length, length: span.length - length })),
        );
    }
    let rows = pause.workers.iter().map(|(_, worker)| u32::from(worker.index) + 2).max().unwrap_or(1);
    let label = |row: i64| if row == 0 { "phases".into() } else { format!("worker {}", -row - 1) };
    let y = Axis::whole("", 0.5 - f64::from(rows)..0.5, label);
    let workers = [
        Series::new("working", GREY, Marks::Boxes(working)),
        Series::new("idle, summed at the end", PALE, Marks::Boxes(idle)),
    ];
    let x = Axis::seconds("time", 0.0..pause.length().as_secs_f64());
    plot(&x, &y, 50 + 26 * rows.min(12), Phase::ALL.iter().map(of_phase).chain(workers))
}
