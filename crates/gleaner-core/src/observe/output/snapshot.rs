//! A [`Graph`] in V8's `.heapsnapshot` format.
//!
//! Node 0 is the root, which refers to each group of roots. The graph's nodes follow in their order.
//!
//! DevTools keeps a node's size in 32 bits, and only sums in more. So an object that is too large has *parts*: nodes
//! that come last, each with some of its size and with an internal edge from the object.

use std::collections::HashMap;
use std::io::{self, Write};

use serde_json::json;

use crate::memory::Bytes;
use crate::observe::{Graph, Via};

/// The version of what a snapshot adds to V8's format.
pub const SNAPSHOT_FORMAT: u32 = 1;

const NODE_FIELDS: [&str; 7] =
    ["type", "name", "id", "self_size", "edge_count", "trace_node_id", "detachedness"];
/// Readers expect V8's own lists, although we use few of each.
const NODE_TYPES: [&str; 14] = [
    "hidden",
    "array",
    "string",
    "object",
    "code",
    "closure",
    "regexp",
    "number",
    "native",
    "synthetic",
    "concatenated string",
    "sliced string",
    "symbol",
    "bigint",
];
const EDGE_TYPES: [&str; 7] = ["context", "element", "property", "internal", "hidden", "shortcut", "weak"];
const OBJECT: usize = 3;
const SYNTHETIC: usize = 9;
const ELEMENT: usize = 1;
const PROPERTY: usize = 2;
const INTERNAL: usize = 3;
const LARGEST_NODE: usize = u32::MAX as usize;

const PART: Bytes = Bytes::gib(2);

/// How many parts an object has. Its own node has the rest of its size.
fn parts(size: Bytes) -> usize {
    if size.get() > LARGEST_NODE { (size.get() - 1) / PART.get() } else { 0 }
}

/// Writes `graph`, and returns its number of objects. `name` names a type from an object's label and size,
/// once for each label.
pub fn write_snapshot(
    graph: &Graph,
    name: impl Fn(usize, Bytes) -> String,
    out: &mut dyn Write,
) -> io::Result<usize> {
    let nodes = graph.nodes()?;
    let is_group = |index: &usize| nodes[*index].address == 0 && !graph.edges_of(&nodes[*index]).is_empty();
    let groups: Vec<usize> = (0..nodes.len()).filter(is_group).collect();
    let edge_count: usize = nodes.iter().map(|node| graph.edges_of(node).len()).sum();
    let part_count: usize = nodes.iter().map(|node| parts(node.size)).sum();
    let header = json!({
        "gleaner_format": SNAPSHOT_FORMAT,
        "meta": {
            "node_fields": NODE_FIELDS,
            "node_types": [NODE_TYPES, "string", "number", "number", "number", "number", "number"],
            "edge_fields": ["type", "name_or_index", "to_node"],
            "edge_types": [EDGE_TYPES, "string_or_number", "node"],
            "trace_function_info_fields": ["function_id", "name", "script_name", "script_id", "line", "column"],
            "trace_node_fields": ["id", "function_info_index", "count", "size", "children"],
            "sample_fields": ["timestamp_us", "last_assigned_id"],
            "location_fields": ["object_index", "script_id", "line", "column"],
        },
        "node_count": 1 + nodes.len() + part_count,
        "edge_count": groups.len() + edge_count + part_count,
        "trace_function_count": 0,
    });
    let mut strings = vec![String::new()];
    let mut add_string = |text: String| {
        strings.push(text);
        strings.len() - 1
    };

    write!(out, "{{\"snapshot\":{header},\n\"nodes\":[{SYNTHETIC},0,1,0,{},0,0", groups.len())?;
    let mut types = HashMap::new();
    for (index, node) in nodes.iter().enumerate() {
        // DevTools measures distances only from roots that are not synthetic, so groups are objects too.
        let (string, size) = match node.address {
            0 => (add_string(format!("({})", graph.name_of(node))), 0),
            _ => (
                *types.entry(node.label).or_insert_with(|| add_string(name(node.label, node.size))),
                (node.size - PART * parts(node.size)).get(),
            ),
        };
        let edges = graph.edges_of(node).len() + parts(node.size);
        write!(out, "\n,{OBJECT},{string},{},{size},{edges},0,0", 2 * index + 3)?;
    }
    let part_name =
        if part_count > 0 { add_string("(part of an object of 4 GiB or more)".into()) } else { 0 };
    let mut next_parts = nodes.len()..nodes.len() + part_count;
    for index in next_parts.clone() {
        write!(out, "\n,{OBJECT},{part_name},{},{},0,0,0", 2 * index + 3, PART.get())?;
    }

    out.write_all(b"],\n\"edges\":[")?;
    let place = |index: usize| (index + 1) * NODE_FIELDS.len();
    for (position, &group) in groups.iter().enumerate() {
        write!(out, "{}{ELEMENT},{},{}", if position == 0 { "" } else { "," }, position + 1, place(group))?;
    }
    let mut fields = HashMap::new();
    for node in nodes {
        for edge in graph.edges_of(node) {
            let mut named = |name: &dyn Fn() -> String| {
                (PROPERTY, *fields.entry(edge.via()).or_insert_with(|| add_string(name())))
            };
            let (kind, label) = match edge.via() {
                Via::Element(index) => (ELEMENT, index),
                Via::Field(offset) => named(&|| format!("+{offset}")),
                Via::Ephemeron => named(&|| "ephemeron value".to_owned()),
                Via::Procedure => named(&|| "mark procedure".to_owned()),
            };
            write!(out, "\n,{kind},{label},{}", place(edge.target as usize))?;
        }
        for part in next_parts.by_ref().take(parts(node.size)) {
            write!(out, "\n,{INTERNAL},{part_name},{}", place(part))?;
        }
    }

    out.write_all(
        b"],\n\"trace_function_infos\":[],\n\"trace_tree\":[],\n\"samples\":[],\n\"locations\":[],\n",
    )?;
    writeln!(out, "\"strings\":{}}}", json!(strings))?;
    Ok(nodes.iter().filter(|node| node.address != 0).count())
}
