//! A profile's samples by the names of their frames, so that those of two runs can be compared.

use std::collections::HashMap;
use std::ops::{AddAssign, Index};
use std::rc::Rc;
use std::time::Duration;

use gleaner_core::memory::Bytes;
use gleaner_core::observe::profile::{COLLECTION_COMMENTS, SAMPLE_TYPES, TYPE_LABEL};

use crate::profile::proto::{Location, Profile};
use crate::report::names::shorten;

/// The most frames kept of a stack, counting inlined calls. The outer ones are dropped.
const MOST_FRAMES: usize = 400;
/// A longer name, which templates can make, loses its end.
const LONGEST_NAME: usize = 300;

/// One of the values of a sample, in the order of [`SAMPLE_TYPES`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Measure {
    Objects,
    Allocated,
    ObjectsAlive,
    Alive,
    Pending,
    Copied,
    Lifetime,
    AliveAt25,
    AliveAt50,
    AliveAt75,
}

/// Floating point, so that no file can overflow a sum.
#[derive(Clone, Copy, Default)]
pub(super) struct Values([f64; SAMPLE_TYPES.len()]);

impl Index<Measure> for Values {
    type Output = f64;

    fn index(&self, measure: Measure) -> &f64 {
        &self.0[measure as usize]
    }
}

impl AddAssign for Values {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, value)| *sum += value);
    }
}

/// An index into [`Names`]. The default is the empty name.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Name(pub u32);

/// Each distinct text of the profiles in a report.
pub(super) struct Names {
    pub texts: Vec<Rc<str>>,
    numbers: HashMap<Rc<str>, Name>,
}

impl Names {
    pub fn new() -> Self {
        Self { texts: vec!["".into()], numbers: [("".into(), Name::default())].into() }
    }

    pub fn add(&mut self, text: &str) -> Name {
        *self.numbers.entry(text.into()).or_insert_with_key(|text| {
            self.texts.push(Rc::clone(text));
            Name(self.texts.len() as u32 - 1)
        })
    }
}

impl Index<Name> for Names {
    type Output = str;

    fn index(&self, name: Name) -> &str {
        &self.texts[name.0 as usize]
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Frame {
    pub function: Name,
    /// Such as `main.c:12`, or empty.
    pub line: Name,
}

pub(super) struct Stack {
    /// The innermost first. There is at least one.
    pub frames: Vec<Frame>,
    pub type_name: Name,
    pub values: Values,
}

/// One heap profile.
pub(super) struct HeapProfile {
    pub program: Option<String>,
    pub stacks: Vec<Stack>,
    pub total: Values,
    /// The mean distance between samples.
    pub period: Bytes,
    pub duration: Duration,
    /// If the file gives them: the number of collections, and the percentage of all allocation that came before the
    /// last complete collection.
    pub collections: [Option<u64>; 2],
    pub notices: Vec<String>,
}

fn cut(text: &str) -> String {
    match text.char_indices().nth(LONGEST_NAME) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// `texts` has each of the profile's strings, cut to length.
fn frames_of(profile: &Profile, location: &Location, texts: &[String], names: &mut Names) -> Vec<Frame> {
    if location.lines.is_empty() {
        let name = profile.mapping_of(location).map_or_else(
            || "(generated code)".into(),
            |mapping| {
                let file = texts[mapping.file as usize].rsplit('/').next().unwrap_or_default();
                format!("{file}+{:#x}", mapping.offset_of(location.address))
            },
        );
        return vec![Frame { function: names.add(&name), line: Name::default() }];
    }
    let frame = |line: &crate::profile::proto::Line| {
        let function = profile.function(line.function_id);
        let line = match (texts[function.file as usize].rsplit('/').next().unwrap_or_default(), line.line) {
            (file, 0) => file.into(),
            ("", line) => format!("line {line}"),
            (file, line) => format!("{file}:{line}"),
        };
        let function = Some(&*texts[function.name as usize]).filter(|name| !name.is_empty());
        Frame { function: names.add(function.unwrap_or("(anonymous)")), line: names.add(&line) }
    };
    location.lines.iter().take(MOST_FRAMES).map(frame).collect()
}

impl HeapProfile {
    /// An error says what is wrong with the file, as a sentence without its subject.
    pub fn read(contents: &[u8], names: &mut Names) -> Result<Self, String> {
        let mut profile = Profile::read(contents)?;
        let kinds: Vec<_> = profile.sample_types.iter().map(|it| cut(&profile.text(it.name))).collect();
        let columns = SAMPLE_TYPES.map(|(wanted, _)| kinds.iter().position(|kind| kind == wanted));
        if columns[..=Measure::Alive as usize].contains(&None) {
            let kinds = &kinds[..kinds.len().min(4)];
            return Err(format!(
                "is a profile of {kinds:?}, and not of a heap: open it with `go tool pprof`"
            ));
        }
        if profile.samples.iter().flat_map(|sample| &sample.values).any(|&value| value < 0) {
            return Err("has negative values, as a difference does: give the two profiles themselves".into());
        }
        let mut notices = profile.symbolize();
        notices.extend(stripped_file(&profile, columns[Measure::Allocated as usize].unwrap_or_default()));

        let texts: Vec<_> =
            (0..profile.strings.len() as i64).map(|index| cut(&profile.text(index))).collect();
        let frames: Vec<_> =
            profile.locations.iter().map(|it| frames_of(&profile, it, &texts, names)).collect();
        let type_of = |sample: &crate::profile::proto::Sample| {
            sample.labels.iter().find(|label| texts[label.key as usize] == TYPE_LABEL).map(|label| label.text)
        };
        let types = type_names(profile.samples.iter().filter_map(type_of), &texts, names);
        let no_stack = Frame { function: names.add("(no stack)"), line: Name::default() };
        let (mut stacks, mut total) = (Vec::new(), Values::default());
        for sample in &profile.samples {
            let frames = sample.location_ids.iter().flat_map(|&id| &frames[id as usize - 1]);
            let mut frames: Vec<_> = frames.take(MOST_FRAMES).copied().collect();
            frames.extend(frames.is_empty().then_some(no_stack));
            let values =
                Values(columns.map(|column| column.map_or(0.0, |column| sample.values[column] as f64)));
            total += values;
            stacks.push(Stack {
                frames,
                type_name: type_of(sample).map(|it| types[&it]).unwrap_or_default(),
                values,
            });
        }
        let count = |start| {
            profile.comments.iter().find_map(|&it| texts[it as usize].strip_prefix(start)?.parse().ok())
        };
        let script = || {
            profile.functions.first().map(|it| texts[it.file as usize].clone()).filter(|it| !it.is_empty())
        };
        Ok(Self {
            program: profile.mappings.first().map(|program| cut(&profile.file_name(program))).or_else(script),
            stacks,
            total,
            period: Bytes::new(profile.period.max(1) as usize),
            duration: Duration::from_nanos(profile.duration_nanos.max(0) as u64),
            collections: COLLECTION_COMMENTS.map(count),
            notices,
        })
    }
}

/// A notice, if a tenth of the bytes or more were allocated by functions that one file has no names for.
fn stripped_file(profile: &Profile, allocated: usize) -> Option<String> {
    let (mut unnamed, mut total) = (vec![0.0; profile.mappings.len()], 0.0);
    for sample in &profile.samples {
        let site = sample.location_ids.first().map(|&id| profile.location(id));
        let mapping = site.filter(|site| site.lines.is_empty()).and_then(|site| profile.mapping_of(site));
        if let Some(mapping) = mapping.filter(|mapping| mapping.has_functions) {
            unnamed[mapping.id as usize - 1] += sample.values[allocated] as f64;
        }
        total += sample.values[allocated] as f64;
    }
    let (mapping, _) = profile.mappings.iter().zip(unnamed).find(|&(_, bytes)| bytes > total / 10.0)?;
    Some(format!(
        "Some sites are only offsets, because {:?} is stripped. Install its debug symbols, or build it with -g.",
        cut(&profile.file_name(mapping))
    ))
}

/// The short name for each of these strings, which name types.
fn type_names(used: impl Iterator<Item = i64>, texts: &[String], names: &mut Names) -> HashMap<i64, Name> {
    let used: std::collections::BTreeSet<_> = used.collect();
    let mut short: Vec<_> = used.iter().map(|&index| texts[index as usize].clone()).collect();
    shorten(&mut short);
    used.into_iter().zip(short.iter().map(|name| names.add(name))).collect()
}
