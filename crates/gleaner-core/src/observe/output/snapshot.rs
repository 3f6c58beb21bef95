//! A [`Graph`] in V8's `.heapsnapshot` format.
//!
//! Node 0 is the root, which refers to each group of roots. The graph's nodes follow in their order.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

use serde_json::json;

use super::whole::Place;
use crate::memory::Bytes;
use crate::observe::{Graph, Via};

/// The version of what a snapshot adds to V8's format.
pub const SNAPSHOT_FORMAT: u32 = 1;

const NODE_FIELDS: [&str; 7] =
    ["type", "name", "id", "self_size", "edge_count", "trace_node_id", "detachedness"];
/// Readers expect V8's own lists, although we use two of each.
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

/// Has `write` fill a file, which then takes the place of any at `path`.
pub fn write_snapshot_to(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<usize>,
) -> io::Result<()> {
    Place::at(path)?.write(Box::new(|out| write(out).map(|_| true))).map(drop)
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
    let edges = || nodes.iter().flat_map(|node| graph.edges_of(node));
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
        "node_count": 1 + nodes.len(),
        "edge_count": groups.len() + edges().count(),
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
                node.size.get(),
            ),
        };
        write!(out, "\n,{OBJECT},{string},{},{size},{},0,0", 2 * index + 3, graph.edges_of(node).len())?;
    }

    out.write_all(b"],\n\"edges\":[")?;
    let place = |index: usize| (index + 1) * NODE_FIELDS.len();
    for (position, &group) in groups.iter().enumerate() {
        write!(out, "{}{ELEMENT},{},{}", if position == 0 { "" } else { "," }, position + 1, place(group))?;
    }
    let mut fields = HashMap::new();
    for edge in edges() {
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

    out.write_all(
        b"],\n\"trace_function_infos\":[],\n\"trace_tree\":[],\n\"samples\":[],\n\"locations\":[],\n",
    )?;
    writeln!(out, "\"strings\":{}}}", json!(strings))?;
    Ok(nodes.iter().filter(|node| node.address != 0).count())
}
