//! Options as people type them, and the limits on their values.

use std::fmt;
use std::num::IntErrorKind;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use super::{Options, Settings};
use crate::memory::Bytes;

pub(super) const MOST_WORKERS: usize = 1024;
const HEAP_SIZES: RangeInclusive<Bytes> = Bytes::mib(1)..=Bytes::gib(1024);
const REGION_SIZES: RangeInclusive<Bytes> = Bytes::kib(4)..=Bytes::mib(1);
const TIMES: RangeInclusive<Duration> = Duration::from_micros(10)..=Duration::from_secs(3600);
const PROFILE_INTERVALS: RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(7 * 86_400);

type Setter = fn(&mut Settings, &str) -> Result<(), String>;

/// The options whose values keep their case.
const FILE_OPTIONS: [&str; 4] = ["record", "snapshot", "profile", "layout-stats"];

const OPTIONS: &[(&str, Setter)] = &[
    ("heap", |settings, text| set(&mut settings.heap, unless(text, "auto", str::parse))),
    ("workers", |settings, text| set(&mut settings.workers, unless(text, "auto", count))),
    ("pause-goal", |settings, text| set(&mut settings.pause_goal, unless(text, "auto", duration))),
    ("headroom", |settings, text| set(&mut settings.headroom, unless(text, "auto", str::parse))),
    ("safepoint-timeout", |settings, text| {
        set(&mut settings.safepoint_timeout, unless(text, "auto", duration))
    }),
    ("log", |settings, text| {
        settings.log_details = matches!(text, "details" | "detail");
        let on = if settings.log_details { Ok(true) } else { switch(text) };
        set(&mut settings.log, on.map_err(|_| "expected on, off, details or no value".into()))
    }),
    ("record", |settings, text| set(&mut settings.record, file(text))),
    ("snapshot", |settings, text| set(&mut settings.snapshot, file(text))),
    ("profile", |settings, text| set(&mut settings.profile, file(text))),
    ("profile-every", |settings, text| {
        set(
            &mut settings.profile_every,
            if text == "off" { Ok(None) } else { unless(text, "auto", duration) },
        )
    }),
    ("sample-every", |settings, text| set(&mut settings.sample_every, unless(text, "auto", str::parse))),
    ("sample-seed", |settings, text| set(&mut settings.sample_seed, unless(text, "off", count))),
    ("layout-stats", |settings, text| set(&mut settings.layout_stats, file(text))),
    ("keep-files", |settings, text| {
        settings.keep_files_after = humantime::parse_rfc3339_weak(&text.to_ascii_uppercase()).ok();
        let on = if settings.keep_files_after.is_some() { Ok(true) } else { switch(text) };
        set(
            &mut settings.keep_files,
            on.map_err(|_| "expected on, off, no value or a time such as 2030-01-31T12:00:00Z".into()),
        )
    }),
    ("verify", |settings, text| set(&mut settings.verify, switch(text))),
    ("stress", |settings, text| set(&mut settings.stress, unless(text, "off", count))),
    ("fail-evacuation", |settings, text| set(&mut settings.fail_evacuation, unless(text, "off", count))),
    ("poison", |settings, text| set(&mut settings.poison, switch(text))),
    ("region", |settings, text| set(&mut settings.region, unless(text, "auto", str::parse))),
    ("eden", |settings, text| set(&mut settings.eden, unless(text, "auto", str::parse))),
];

/// An option that does not exist, or a value that it cannot take.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OptionError {
    option: String,
    problem: String,
    source: Option<&'static str>,
}

impl OptionError {
    #[doc(hidden)]
    pub fn new(option: impl fmt::Display, problem: impl Into<String>) -> Self {
        Self { option: option.to_string(), problem: problem.into(), source: None }
    }

    pub(super) fn found_in(self, source: &'static str) -> Self {
        Self { source: Some(source), ..self }
    }
}

impl fmt::Display for OptionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bad option `{}`", self.option.escape_debug())?;
        if let Some(source) = self.source {
            write!(f, " in {source}")?;
        }
        write!(f, ": {}", self.problem)
    }
}

impl std::error::Error for OptionError {}

impl Options {
    /// Applies a list in the syntax of `GLEANER_OPTIONS`, such as `heap=512m,workers=2,verify`.
    /// Commas or line ends separate the items; case and spaces around them do not matter. A value may be
    /// put in double quotes, inside which a quote is written twice.
    pub fn apply(self, list: &str) -> Result<Self, OptionError> {
        let mut is_quoted = false;
        let items = list.trim_start_matches('\u{feff}').split(|letter| {
            is_quoted ^= letter == '"';
            !is_quoted && matches!(letter, ',' | '\n')
        });
        items.map(str::trim).filter(|item| !item.is_empty()).try_fold(self, |options, item| {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            match value.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
                Some(quoted) => options.set_verbatim(name, &quoted.replace("\"\"", "\"")),
                None if value.contains('"') => {
                    Err(OptionError::new(item, "quotes must enclose the whole value"))
                }
                None => options.set(name, value),
            }
        })
    }

    /// An item for [`apply`](Self::apply) that gives option `name` this `value`, whatever is in it.
    #[doc(hidden)]
    pub fn item(name: &str, value: &str) -> String {
        format!("{name}=\"{}\"", value.replace('"', "\"\""))
    }

    /// An item for [`apply`](Self::apply) that keeps the files which have changed after `time`.
    #[doc(hidden)]
    pub fn item_keeping_files_after(time: SystemTime) -> String {
        format!("keep-files={}", humantime::format_rfc3339_nanos(time.max(SystemTime::UNIX_EPOCH)))
    }

    /// Sets one option from text, as for a command-line flag. A switch takes an empty value as "on".
    pub fn set(self, name: &str, value: &str) -> Result<Self, OptionError> {
        self.set_verbatim(name, value.trim())
    }

    /// Spaces around a file's name are part of it.
    fn set_verbatim(mut self, name: &str, value: &str) -> Result<Self, OptionError> {
        let name = name.trim();
        let typed = if value.is_empty() { name.to_owned() } else { format!("{name}={value}") };
        let clean_name = name.to_ascii_lowercase().replace('_', "-");
        let Some((_, setter)) = OPTIONS.iter().find(|(known, _)| *known == clean_name) else {
            let names: Vec<_> = OPTIONS.iter().map(|(known, _)| *known).collect();
            return Err(OptionError::new(typed, format!("the options are {}", names.join(", "))));
        };
        let value = if FILE_OPTIONS.contains(&&*clean_name) {
            value.to_owned()
        } else {
            value.trim().to_ascii_lowercase()
        };
        // Checking the value alone keeps another option's fault from being blamed on this one.
        let mut alone = Settings::default();
        setter(&mut alone, &value)
            .and_then(|()| alone.check().map_err(|error| error.problem))
            .and_then(|()| setter(&mut self.0, &value))
            .map_err(|problem| OptionError::new(typed, problem))?;
        Ok(self)
    }
}

impl Settings {
    pub(super) fn check(&self) -> Result<(), OptionError> {
        within("heap", self.heap, HEAP_SIZES, Bytes::to_string)?;
        within("workers", self.workers, 1..=MOST_WORKERS, usize::to_string)?;
        within("pause-goal", self.pause_goal, TIMES, |time| format!("{time:?}"))?;
        within("safepoint-timeout", self.safepoint_timeout, TIMES, |time| format!("{time:?}"))?;
        within("headroom", self.headroom, Bytes::kib(4)..=*HEAP_SIZES.end(), Bytes::to_string)?;
        within("profile-every", self.profile_every, PROFILE_INTERVALS, |time| format!("{time:?}"))?;
        within("sample-every", self.sample_every, Bytes::new(1)..=Bytes::mib(64), Bytes::to_string)?;
        within("stress", self.stress, 1..=u32::MAX as usize, usize::to_string)?;
        within("fail-evacuation", self.fail_evacuation, 1..=u32::MAX as usize, usize::to_string)?;
        within("region", self.region, REGION_SIZES, Bytes::to_string)?;
        within("eden", self.eden, Bytes::kib(4)..=*HEAP_SIZES.end(), Bytes::to_string)?;
        match self.region.filter(|size| !size.get().is_power_of_two()) {
            Some(size) => Err(OptionError::new(format_args!("region={size}"), "it must be a power of two")),
            None => Ok(()),
        }
    }
}

fn within<T: PartialOrd>(
    name: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
    show: fn(&T) -> String,
) -> Result<(), OptionError> {
    match value.filter(|value| !range.contains(value)) {
        Some(value) => Err(OptionError::new(
            format_args!("{name}={}", show(&value)),
            format!("it must be from {} to {}, not {}", show(range.start()), show(range.end()), show(&value)),
        )),
        None => Ok(()),
    }
}

fn set<T>(place: &mut T, value: Result<T, String>) -> Result<(), String> {
    value.map(|value| *place = value)
}

fn unless<T>(text: &str, unset: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    if text == unset { Ok(None) } else { parse(text).map(Some) }
}

fn count(text: &str) -> Result<usize, String> {
    text.parse().map_err(|error: std::num::ParseIntError| match error.kind() {
        IntErrorKind::PosOverflow => "that number overflows 64 bits".into(),
        _ => "expected a whole number".into(),
    })
}

/// A bare number is in milliseconds.
fn duration(text: &str) -> Result<Duration, String> {
    let unit = if text.ends_with(|last: char| last.is_ascii_digit()) { "ms" } else { "" };
    humantime::parse_duration(&format!("{text}{unit}"))
        .map_err(|_| "expected a time such as 10ms, 500us or 0.5s".into())
}

fn file(text: &str) -> Result<Option<PathBuf>, String> {
    match text {
        "" => Err("expected the name of a file, or off".into()),
        _ => Ok((!text.eq_ignore_ascii_case("off")).then(|| text.into())),
    }
}

fn switch(text: &str) -> Result<bool, String> {
    match text {
        "" | "1" | "on" | "true" | "yes" => Ok(true),
        "0" | "off" | "false" | "no" => Ok(false),
        _ => Err("expected on, off or no value".into()),
    }
}
