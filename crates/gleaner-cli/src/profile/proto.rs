//! The messages of pprof's `profile.proto`. An `i64` that stands for text is an index into the strings.

#![expect(missing_docs, reason = "the fields are those of `profile.proto`, which describes them")]

use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Profile {
    #[prost(message, repeated, tag = "1")]
    pub sample_types: Vec<ValueType>,
    #[prost(message, repeated)]
    pub samples: Vec<Sample>,
    #[prost(message, repeated)]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated)]
    pub locations: Vec<Location>,
    #[prost(message, repeated)]
    pub functions: Vec<Function>,
    /// Bytes, since other programs write file names that are not UTF-8.
    #[prost(bytes, repeated)]
    pub strings: Vec<Vec<u8>>,
    #[prost(int64)]
    pub drop_frames: i64,
    #[prost(int64)]
    pub keep_frames: i64,
    #[prost(int64)]
    pub time_nanos: i64,
    #[prost(int64)]
    pub duration_nanos: i64,
    #[prost(message, optional)]
    pub period_type: Option<ValueType>,
    #[prost(int64)]
    pub period: i64,
    #[prost(int64, repeated)]
    pub comments: Vec<i64>,
    #[prost(int64)]
    pub default_sample_type: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct ValueType {
    #[prost(int64, tag = "1")]
    pub name: i64,
    #[prost(int64)]
    pub unit: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    pub location_ids: Vec<u64>,
    #[prost(int64, repeated)]
    pub values: Vec<i64>,
    #[prost(message, repeated)]
    pub labels: Vec<Label>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Label {
    #[prost(int64, tag = "1")]
    pub key: i64,
    #[prost(int64)]
    pub text: i64,
    #[prost(int64)]
    pub number: i64,
    #[prost(int64)]
    pub unit: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Mapping {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64)]
    pub memory_start: u64,
    #[prost(uint64)]
    pub memory_limit: u64,
    #[prost(uint64)]
    pub file_offset: u64,
    #[prost(int64)]
    pub file: i64,
    #[prost(int64)]
    pub build_id: i64,
    #[prost(bool)]
    pub has_functions: bool,
    #[prost(bool)]
    pub has_filenames: bool,
    #[prost(bool)]
    pub has_line_numbers: bool,
    #[prost(bool)]
    pub has_inline_frames: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Location {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(uint64)]
    pub mapping_id: u64,
    #[prost(uint64)]
    pub address: u64,
    /// Each is inlined into the next.
    #[prost(message, repeated)]
    pub lines: Vec<Line>,
    #[prost(bool)]
    pub is_folded: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Line {
    #[prost(uint64, tag = "1")]
    pub function_id: u64,
    #[prost(int64)]
    pub line: i64,
    #[prost(int64)]
    pub column: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Function {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(int64)]
    pub name: i64,
    #[prost(int64)]
    pub system_name: i64,
    #[prost(int64)]
    pub file: i64,
    #[prost(int64)]
    pub start_line: i64,
}
