//! Reading a profile so that every index and id in it is valid, and writing it back.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::ops::RangeInclusive;

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use gleaner_core::memory::Bytes;
use prost::Message;

use super::proto::{Function, Location, Mapping, Profile};

const GZIP: &[u8] = b"\x1f\x8b";
/// The tag of the sample types, with which every writer that we know of begins.
const FIRST_TAG: u8 = 0x0a;
/// Limits on a profile, each several times what real ones need. Without them a small file could unpack to fill
/// memory, or have one huge name that is copied for each of its frames.
const UNPACKED_SIZES: RangeInclusive<Bytes> = Bytes::mib(16)..=Bytes::mib(512);
const GREATEST_RATIO: usize = 200;
const LONGEST_STRING: usize = 4096;

/// Whether `contents` are for [`Profile::read`]: compressed, or a profile that has been unpacked.
pub(crate) fn may_be_profile(contents: &[u8]) -> bool {
    // `FIRST_TAG` is also a newline, but no text continues with a length and the tag of a name.
    contents.starts_with(GZIP) || matches!(contents, [FIRST_TAG, _, 0x08, ..])
}

fn unpack(contents: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    if !contents.starts_with(GZIP) {
        return Ok(contents.into());
    }
    let largest =
        Bytes::new(contents.len() * GREATEST_RATIO).clamp(*UNPACKED_SIZES.start(), *UNPACKED_SIZES.end());
    let mut message = Vec::new();
    match MultiGzDecoder::new(contents).take(largest.get() as u64).read_to_end(&mut message) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
            Err("was cut short, and part of a gzip file cannot be read: copy or write it again".into())
        }
        Err(error) => Err(format!("is a damaged gzip file ({error}): copy or write it again")),
        Ok(size) if size == largest.get() => {
            Err(format!("unpacks to over {largest}, too much for a heap profile of its size"))
        }
        Ok(_) => Ok(message.into()),
    }
}

/// Numbers `ids` from 1 in their order, and returns the new id for each old one.
fn renumber<'a>(ids: impl Iterator<Item = &'a mut u64>) -> Result<HashMap<u64, u64>, &'static str> {
    let mut new_ids = HashMap::new();
    for (new, id) in (1..).zip(ids) {
        if *id == 0 || new_ids.insert(std::mem::replace(id, new), new).is_some() {
            return Err("an id is zero or used twice");
        }
    }
    Ok(new_ids)
}

impl Profile {
    /// An error says what is wrong with the file, as a sentence without its subject.
    pub fn read(contents: &[u8]) -> Result<Self, String> {
        const FOREIGN: &str =
            "holds no pprof profile. If it is a recording or a snapshot in gzip, unpack it first";
        let message = unpack(contents)?;
        let mut profile = match Self::decode(&*message) {
            Ok(profile) if !profile.sample_types.is_empty() => profile,
            Err(error) if may_be_profile(&message) && !message.starts_with(GZIP) => {
                return Err(format!("is a damaged profile: {error}"));
            }
            _ => return Err(FOREIGN.into()),
        };
        profile.link().map_err(|problem| format!("is a damaged profile: {problem}"))?;
        Ok(profile)
    }

    /// Checks every reference, and makes each id one more than its index.
    fn link(&mut self) -> Result<(), &'static str> {
        self.strings.iter_mut().for_each(|text| text.truncate(LONGEST_STRING));
        let mappings = renumber(self.mappings.iter_mut().map(|it| &mut it.id))?;
        let functions = renumber(self.functions.iter_mut().map(|it| &mut it.id))?;
        let locations = renumber(self.locations.iter_mut().map(|it| &mut it.id))?;
        for Location { mapping_id, lines, .. } in &mut self.locations {
            if *mapping_id != 0 {
                *mapping_id =
                    *mappings.get(mapping_id).ok_or("it refers to a mapping that it does not list")?;
            }
            for id in lines.iter_mut().map(|line| &mut line.function_id) {
                *id = *functions.get(id).ok_or("it refers to a function that it does not list")?;
            }
        }
        for id in self.samples.iter_mut().flat_map(|sample| &mut sample.location_ids) {
            *id = *locations.get(id).ok_or("it refers to a location that it does not list")?;
        }
        let mut texts = (self.sample_types.iter().flat_map(|it| [it.name, it.unit]))
            .chain(self.samples.iter().flat_map(|it| &it.labels).flat_map(|it| [it.key, it.text]))
            .chain(self.mappings.iter().flat_map(|it| [it.file, it.build_id]))
            .chain(self.functions.iter().flat_map(|it| [it.name, it.file]))
            .chain(self.comments.iter().copied());
        if !texts.all(|index| (0..self.strings.len() as i64).contains(&index)) {
            Err("it uses a name that it does not list")
        } else if self.samples.iter().any(|sample| sample.values.len() != self.sample_types.len()) {
            Err("a sample has the wrong number of values")
        } else {
            Ok(())
        }
    }

    /// Writes it as pprof expects, with gzip.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        let mut out = GzEncoder::new(out, Compression::new(2));
        out.write_all(&self.encode_to_vec())?;
        out.finish().map(drop)
    }

    /// The string at `index`.
    pub fn text(&self, index: i64) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.strings[index as usize])
    }

    /// The location with this id.
    pub fn location(&self, id: u64) -> &Location {
        &self.locations[id as usize - 1]
    }

    /// The function with this id.
    pub fn function(&self, id: u64) -> &Function {
        &self.functions[id as usize - 1]
    }

    /// The mapping that a location is in, if any.
    pub fn mapping_of(&self, location: &Location) -> Option<&Mapping> {
        self.mappings.get((location.mapping_id as usize).checked_sub(1)?)
    }

    /// The name of a mapping's file, without its folder.
    pub fn file_name(&self, mapping: &Mapping) -> String {
        self.text(mapping.file).rsplit('/').next().unwrap_or_default().into()
    }
}

impl Mapping {
    /// Where in its file the byte at `address` is.
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.memory_start).wrapping_add(self.file_offset)
    }
}
