//! Reading a snapshot into a graph in which every index is valid.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use gleaner_core::memory::Bytes;
use gleaner_core::observe::SNAPSHOT_FORMAT;
use serde::de::{Error, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::report::input::{WANTED, check_version};

const NODE_FIELDS: usize = 7;
const EDGE_FIELDS: usize = 3;
const ELEMENT: u64 = 1;
const INTERNAL: u64 = 3;

/// A snapshot's objects and references. Node 0 is the root, and refers to a node for each group of roots.
pub(in crate::report) struct Graph {
    pub(super) nodes: Vec<Node>,
    pub(super) edges: Vec<Edge>,
    pub(super) strings: Vec<String>,
}

pub(super) struct Node {
    /// An index into the strings.
    pub name: u32,
    pub size: Bytes,
    pub edges: Range<u32>,
}

pub(super) struct Edge {
    pub via: Via,
    pub target: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Via {
    Element(u32),
    /// An index into the strings.
    Named(u32),
    /// Leads to a part of a huge object. None is left once the graph is read.
    Part,
}

impl TryFrom<[u64; NODE_FIELDS]> for Node {
    type Error = std::num::TryFromIntError;

    /// The edges start as `0..count`. `Graph::link` moves the range to its place.
    fn try_from([_, name, _, size, edges, ..]: [u64; NODE_FIELDS]) -> Result<Self, Self::Error> {
        Ok(Self { name: name.try_into()?, size: Bytes::new(size.try_into()?), edges: 0..edges.try_into()? })
    }
}

impl TryFrom<[u64; EDGE_FIELDS]> for Edge {
    type Error = &'static str;

    fn try_from([kind, label, place]: [u64; EDGE_FIELDS]) -> Result<Self, Self::Error> {
        match [label, place / NODE_FIELDS as u64].map(u32::try_from) {
            [Ok(label), Ok(target)] if place.is_multiple_of(NODE_FIELDS as u64) => Ok(Self {
                via: match kind {
                    ELEMENT => Via::Element(label),
                    INTERNAL => Via::Part,
                    _ => Via::Named(label),
                },
                target,
            }),
            _ => Err("a reference is out of range"),
        }
    }
}

/// Reads a flat array of numbers as records of `N`, without holding the numbers.
struct Records<T, const N: usize>(PhantomData<T>);

impl<'de, T: TryFrom<[u64; N], Error: fmt::Display>, const N: usize> Visitor<'de> for Records<T, N> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a multiple of {N} numbers")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut numbers: A) -> Result<Vec<T>, A::Error> {
        let mut records = Vec::new();
        while let Some(first) = numbers.next_element()? {
            let mut fields = [first; N];
            for (index, field) in fields.iter_mut().enumerate().skip(1) {
                *field = numbers
                    .next_element()?
                    .ok_or_else(|| Error::invalid_length(records.len() * N + index, &self))?;
            }
            records.push(T::try_from(fields).map_err(Error::custom)?);
        }
        Ok(records)
    }
}

fn records<'de, D: Deserializer<'de>, T: TryFrom<[u64; N], Error: fmt::Display>, const N: usize>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    deserializer.deserialize_seq(Records(PhantomData))
}

#[derive(Deserialize)]
struct File {
    snapshot: Header,
    #[serde(deserialize_with = "records::<_, _, NODE_FIELDS>")]
    nodes: Vec<Node>,
    #[serde(deserialize_with = "records::<_, _, EDGE_FIELDS>")]
    edges: Vec<Edge>,
    strings: Vec<String>,
}

#[derive(Deserialize)]
struct Header {
    gleaner_format: Option<u64>,
}

impl Header {
    fn check(&self) -> Result<(), String> {
        let format = self
            .gleaner_format
            .ok_or("is a heap snapshot that Gleaner did not write: open it in Chrome's DevTools")?;
        check_version("snapshot", format, SNAPSHOT_FORMAT)
    }
}

/// Just enough of a JSON object to tell what kind of file it is.
#[derive(Deserialize)]
struct Outline {
    snapshot: Option<Header>,
    #[serde(rename = "traceEvents")]
    trace: Option<IgnoredAny>,
}

fn refusal(text: &[u8], error: &serde_json::Error) -> String {
    let damaged = || format!("is a damaged snapshot: {error}");
    match serde_json::from_slice(text) {
        Ok(Outline { snapshot: Some(header), .. }) => header.check().err().unwrap_or_else(damaged),
        Ok(Outline { trace: Some(_), .. }) => format!("is a trace that another program saved. {WANTED}"),
        Err(_) if error.is_eof() => {
            "was cut short, and part of a snapshot cannot be read: check for a full disk, and write it again"
                .into()
        }
        Err(_) if text.starts_with(b"{\"snapshot\"") => damaged(),
        _ => format!("is neither a recording nor a snapshot. {WANTED}"),
    }
}

impl Graph {
    pub fn read(text: &[u8]) -> Result<Self, String> {
        let File { snapshot, nodes, edges, strings } =
            serde_json::from_slice(text).map_err(|error| refusal(text, &error))?;
        snapshot.check()?;
        let mut graph = Self { nodes, edges, strings };
        graph
            .link()
            .and_then(|()| graph.join_parts())
            .map_err(|problem| format!("is a damaged snapshot: {problem}"))?;
        crate::report::names::shorten(&mut graph.strings);
        Ok(graph)
    }

    fn link(&mut self) -> Result<(), &'static str> {
        const MISCOUNTED: &str = "its objects' references do not add up to those that it lists";
        let (mut edges, mut bytes) = (0_u32, 0_usize);
        for node in &mut self.nodes {
            node.edges = edges..edges.checked_add(node.edges.end).ok_or(MISCOUNTED)?;
            edges = node.edges.end;
            bytes = bytes.checked_add(node.size.get()).ok_or("its sizes overflow")?;
        }
        let is_string = |index: u32| (index as usize) < self.strings.len();
        let has_name = |edge: &Edge| !matches!(edge.via, Via::Named(name) if !is_string(name));
        if !(1..u32::MAX as usize).contains(&self.nodes.len()) {
            Err("it has no root, or too many objects")
        } else if edges as usize != self.edges.len() {
            Err(MISCOUNTED)
        } else if self.edges.iter().any(|edge| edge.target as usize >= self.nodes.len()) {
            Err("it refers to an object that it does not list")
        } else if !self.nodes.iter().all(|node| is_string(node.name)) || !self.edges.iter().all(has_name) {
            Err("it uses a name that it does not list")
        } else {
            Ok(())
        }
    }

    /// A snapshot splits a huge object's size among extra nodes, its parts, which come last. This adds their sizes
    /// back to the object and removes them.
    fn join_parts(&mut self) -> Result<(), &'static str> {
        let part_count = self.edges.iter().filter(|edge| edge.via == Via::Part).count();
        let first_part = self.nodes.len().saturating_sub(part_count).max(1);
        if part_count == 0 {
            return Ok(());
        } else if self
            .edges
            .iter()
            .any(|edge| (edge.via == Via::Part) != (edge.target as usize >= first_part))
        {
            return Err("the parts of its huge objects are out of place");
        }
        let (mut parts, mut kept) = (self.nodes.split_off(first_part), 0);
        for node in &mut self.nodes {
            let start = kept;
            for index in node.edges.clone() {
                match (self.edges[index as usize].target as usize).checked_sub(first_part) {
                    Some(part) => node.size += std::mem::take(&mut parts[part].size),
                    None => {
                        self.edges.swap(kept as usize, index as usize);
                        kept += 1;
                    }
                }
            }
            node.edges = start..kept;
        }
        self.edges.truncate(kept as usize);
        Ok(())
    }

    pub(super) fn node(&self, node: u32) -> &Node {
        &self.nodes[node as usize]
    }

    pub(super) fn edges_of(&self, node: u32) -> &[Edge] {
        let Range { start, end } = self.node(node).edges;
        &self.edges[start as usize..end as usize]
    }

    pub(super) fn name_of(&self, node: u32) -> &str {
        &self.strings[self.node(node).name as usize]
    }
}
