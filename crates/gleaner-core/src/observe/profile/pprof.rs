//! A profile as pprof's `profile.proto`. The field numbers are those of that file.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anybuf::Anybuf;
use zlib_rs::{DeflateConfig, ReturnCode};

use super::no_memory;
use super::stack::Frame;
use super::tables::{Numbering, Tables};
use crate::memory::Bytes;

/// The name and unit of each value of a sample. The first four are those of Go's heap profiles.
pub const SAMPLE_TYPES: [(&str, &str); 10] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
    ("pending_space", "bytes"),
    ("copied_space", "bytes"),
    ("lifetime", "milliseconds"),
    ("inuse_at_25", "bytes"),
    ("inuse_at_50", "bytes"),
    ("inuse_at_75", "bytes"),
];
/// The key of the label that names a sample's type.
pub const TYPE_LABEL: &str = "type";
/// How the comments begin that count the collections, and say how late the old objects were last examined.
pub const COLLECTION_COMMENTS: [&str; 2] =
    ["Collections: ", "Percent allocated before the last complete collection: "];

/// A `Profile` message, as far as it has been written.
#[derive(Default)]
struct Message<'a> {
    bytes: Vec<u8>,
    strings: Numbering<&'a str>,
}

impl<'a> Message<'a> {
    fn string(&mut self, text: &'a str) -> u64 {
        self.strings.of(text).into()
    }

    fn append(&mut self, fields: Anybuf) -> io::Result<()> {
        self.bytes.try_reserve(fields.as_bytes().len()).map_err(|_| no_memory())?;
        self.bytes.write_all(fields.as_bytes())
    }

    fn nest(&mut self, field: u32, message: Anybuf) -> io::Result<()> {
        self.append(Anybuf::new().append_message(field, &message))
    }

    fn nest_value_type(&mut self, field: u32, (name, unit): (&'a str, &'a str)) -> io::Result<()> {
        let message = numbers(&[self.string(name), self.string(unit)]);
        self.nest(field, message)
    }

    fn add_samples(&mut self, tables: &'a Tables, now: Duration) -> io::Result<()> {
        let type_names = tables.type_names.in_order();
        for (number, bucket) in (0..).zip(tables.buckets.in_order()) {
            let (totals, earlier) =
                (&tables.totals[number as usize], |share| tables.in_use_earlier(number, share));
            let values: [f64; SAMPLE_TYPES.len()] = [
                totals.allocated.objects,
                totals.allocated.bytes,
                totals.in_use.objects,
                totals.in_use.bytes,
                totals.pending.bytes,
                totals.copied.bytes,
                totals.lifetime(now) * 1000.0,
                earlier(0.25),
                earlier(0.5),
                earlier(0.75),
            ];
            let locations: Vec<_> = bucket.frames.iter().map(|&frame| id(frame as usize)).collect();
            let values = values.map(|value| ((value + 0.5) as i64).max(0));
            let mut sample =
                Anybuf::new().append_repeated_uint64(1, &locations).append_repeated_int64(2, &values);
            let type_name = type_names[bucket.type_name as usize];
            if !type_name.is_empty() {
                sample =
                    sample.append_message(3, &numbers(&[self.string(TYPE_LABEL), self.string(type_name)]));
            }
            self.nest(2, sample)?;
        }
        Ok(())
    }

    fn add_mappings(&mut self, tables: &'a Tables) -> io::Result<()> {
        for (index, segment) in tables.segments.iter().enumerate() {
            let [start, end] = [segment.addresses.start, segment.addresses.end].map(|address| address as u64);
            let (file, build_id) = (self.string(&segment.file), self.string(&segment.build_id));
            self.nest(3, numbers(&[id(index), start, end, segment.file_offset, file, build_id]))?;
        }
        Ok(())
    }

    fn add_locations(&mut self, tables: &'a Tables) -> io::Result<()> {
        let mut functions = Numbering::default();
        for (index, frame) in tables.frames.in_order().into_iter().enumerate() {
            let location = match frame {
                &Frame::Native(address, segment) => {
                    numbers(&[id(index), segment.map_or(0, id), address as u64])
                }
                Frame::Script { function, file, line } => {
                    let function = functions.of((self.string(function), self.string(file)));
                    numbers(&[id(index)])
                        .append_message(4, &numbers(&[id(function as usize), (*line).into()]))
                }
            };
            self.nest(4, location)?;
        }
        // With no system name, pprof does not take a script's name for C++ and shorten it.
        let mut functions = functions.in_order().into_iter().enumerate();
        functions.try_for_each(|(index, &(name, file))| self.nest(5, numbers(&[id(index), name, 0, file])))
    }
}

/// Ids count from 1.
fn id(index: usize) -> u64 {
    index as u64 + 1
}

/// A message with these in its fields from 1 on.
fn numbers(values: &[u64]) -> Anybuf {
    (1..).zip(values).fold(Anybuf::new(), |message, (field, &value)| message.append_uint64(field, value))
}

/// The message for a profile that has run for `elapsed`.
pub(super) fn encode(tables: &Tables, mean: Bytes, elapsed: Duration) -> io::Result<Vec<u8>> {
    let counts = COLLECTION_COMMENTS.iter().zip([tables.collections, tables.percent_examined()]);
    let comments: Vec<_> = counts.map(|(start, count)| format!("{start}{count}")).collect();
    let mut message = Message::default();
    message.string("");
    SAMPLE_TYPES.into_iter().try_for_each(|sample_type| message.nest_value_type(1, sample_type))?;
    message.add_samples(tables, elapsed)?;
    message.add_mappings(tables)?;
    message.add_locations(tables)?;
    message.nest_value_type(11, ("space", "bytes"))?;
    let began = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(elapsed);
    let comments: Vec<_> = comments.iter().map(|comment| message.string(comment)).collect();
    let rest = Anybuf::new()
        .append_uint64(9, began.as_nanos() as u64)
        .append_uint64(10, elapsed.as_nanos() as u64)
        .append_uint64(12, mean.get() as u64)
        .append_repeated_uint64(13, &comments)
        .append_uint64(14, message.string("inuse_space"));
    message.append(rest)?;
    let strings = std::mem::take(&mut message.strings);
    for text in strings.in_order() {
        message.append(Anybuf::new().append_repeated_string(6, &[text]))?;
    }
    Ok(message.bytes)
}

/// Writes `message` compressed with gzip, as the format requires.
pub(super) fn write_gzip(message: &[u8], out: &mut dyn Write) -> io::Result<()> {
    /// The largest window, and the flag by which zlib is asked for gzip's framing.
    const WINDOW_BITS: i32 = 15 + 16;
    /// The bound is for zlib's framing, which is this much shorter.
    const MORE_FRAMING: usize = 12;
    let (mut room, size) = (Vec::new(), zlib_rs::compress_bound(message.len()) + MORE_FRAMING);
    room.try_reserve_exact(size).map_err(|_| no_memory())?;
    room.resize(size, 0);
    let config = DeflateConfig { level: 2, window_bits: WINDOW_BITS, ..DeflateConfig::default() };
    match zlib_rs::compress_slice(&mut room, message, config) {
        (compressed, ReturnCode::Ok) => out.write_all(compressed),
        (_, ReturnCode::MemError) => Err(no_memory()),
        (_, code) => Err(io::Error::other(format!("compressing it failed with {code:?}"))),
    }
}
