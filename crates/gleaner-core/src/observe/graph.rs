//! The graph of reachable objects that a heap builds for a snapshot.
//!
//! The heap reports its roots in named groups, and then the references of each object that
//! [`Graph::next_object`] hands it. That is a breadth-first walk, in time linear in what it reaches. All
//! is kept in mapped memory, since the world is stopped, and a lack of that only fails the snapshot.

use std::fmt::{self, Write};
use std::io;
use std::ops::Range;

use crate::memory::{Bytes, Table, Zeroable};

/// How an object holds a reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Via {
    /// In a field, this many bytes from the object's start.
    Field(usize),
    /// As the slot with this index.
    Element(usize),
    /// As the key of an ephemeron, of which this is the value.
    Ephemeron,
    /// By way of a mark procedure, which does not say where.
    Procedure,
}

#[derive(Clone, Copy)]
pub(super) struct Node {
    /// Zero for a group of roots.
    pub(super) address: usize,
    /// For an object, a number from which the heap can name its type. For a group, where its name starts in `names`.
    pub(super) label: usize,
    /// The object's size, or the length of the name.
    pub(super) size: Bytes,
    first_edge: u32,
    edge_count: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub(super) target: u32,
    /// The offset or index, shifted left, and two bits for the variant.
    via: u32,
}

// SAFETY: every field is an integer, so all zeros is a valid value, and the alignment is at most a word.
unsafe impl Zeroable for Node {}
// SAFETY: every field is an integer, so all zeros is a valid value, and the alignment is at most a word.
unsafe impl Zeroable for Edge {}

impl Edge {
    pub(super) fn via(self) -> Via {
        let number = self.via as usize >> 2;
        [Via::Element(number), Via::Field(number), Via::Ephemeron, Via::Procedure][self.via as usize % 4]
    }
}

/// Objects and the references between them.
#[derive(Default)]
pub struct Graph {
    nodes: List<Node>,
    edges: List<Edge>,
    names: List<u8>,
    /// A hash table from address to node number plus one, at most half full.
    index: Option<Table<u32>>,
    /// The node that references are being added to.
    holder: usize,
    /// The nodes before this one have been handed out.
    visited: usize,
    is_incomplete: bool,
}

impl Graph {
    /// Starts a group of roots. The references that are added next belong to it.
    pub fn roots(&mut self, name: fmt::Arguments<'_>) {
        let label = self.names.len;
        let is_named = self.names.write_fmt(name).is_ok();
        match self.add_node(0, label, Bytes::new(self.names.len - label)).filter(|_| is_named) {
            Some(group) => self.hold(group),
            None => self.is_incomplete = true,
        }
    }

    /// Adds a root to the group.
    pub fn root(&mut self, address: usize) {
        let count = self.nodes.get().get(self.holder).map_or(0, |group| group.edge_count);
        self.refer(Via::Element(count as usize), address);
    }

    /// The address of an object that has been reached and not yet handed out. The caller must
    /// [describe](Self::describe) it, and then add its references.
    pub fn next_object(&mut self) -> Option<usize> {
        let waiting = self.nodes.get()[self.visited..].iter().position(|node| node.address != 0);
        let node = self.visited + waiting.filter(|_| !self.is_incomplete)?;
        self.visited = node + 1;
        self.hold(node);
        Some(self.nodes.get()[node].address)
    }

    /// Gives the object that was last handed out its size, and a word from which to name its type.
    pub fn describe(&mut self, label: usize, size: Bytes) {
        let node = &mut self.nodes.get_mut()[self.holder];
        (node.label, node.size) = (label, size);
    }

    /// Adds a reference to the object that starts at `address`.
    pub fn refer(&mut self, via: Via, address: usize) {
        self.is_incomplete = self.is_incomplete || self.add_edge(via, address).is_none();
    }

    /// Whether anything refers to the object that starts at `address`.
    pub fn has_reached(&self, address: usize) -> bool {
        self.index.as_ref().is_some_and(|index| index[place_of(address, index, self.nodes.get())] != 0)
    }

    pub(super) fn nodes(&self) -> io::Result<&[Node]> {
        match self.is_incomplete {
            true => {
                Err(io::Error::new(io::ErrorKind::OutOfMemory, "there is no memory for the graph of objects"))
            }
            false => Ok(self.nodes.get()),
        }
    }

    pub(super) fn edges_of(&self, node: &Node) -> &[Edge] {
        &self.edges.get()[span(node.first_edge as usize, node.edge_count as usize)]
    }

    pub(super) fn name_of(&self, group: &Node) -> String {
        String::from_utf8_lossy(&self.names.get()[span(group.label, group.size.get())]).into_owned()
    }

    fn hold(&mut self, node: usize) {
        self.holder = node;
        self.nodes.get_mut()[node].first_edge = self.edges.len as u32;
    }

    fn add_node(&mut self, address: usize, label: usize, size: Bytes) -> Option<usize> {
        self.nodes.push(Node { address, label, size, first_edge: 0, edge_count: 0 })
    }

    fn add_edge(&mut self, via: Via, address: usize) -> Option<()> {
        let (number, variant) = match via {
            Via::Element(index) => (index, 0),
            Via::Field(offset) => (offset, 1),
            Via::Ephemeron => (0, 2),
            Via::Procedure => (0, 3),
        };
        let via = (number.min(u32::MAX as usize >> 2) as u32) << 2 | variant;
        let target = self.node_at(address)?;
        self.edges.push(Edge { target, via })?;
        self.nodes.get_mut()[self.holder].edge_count += 1;
        Some(())
    }

    fn node_at(&mut self, address: usize) -> Option<u32> {
        if self.index.as_ref().is_none_or(|index| self.nodes.len * 2 >= index.len()) {
            self.index = None;
            let mut index = Table::new((self.nodes.len * 4).next_power_of_two().max(1024)).ok()?;
            for (number, node) in (1..).zip(self.nodes.get()).filter(|(_, node)| node.address != 0) {
                let place = place_of(node.address, &index, self.nodes.get());
                index[place] = number;
            }
            self.index = Some(index);
        }
        let place = place_of(address, self.index.as_ref()?, self.nodes.get());
        if self.index.as_ref()?[place] == 0 {
            let node = self.add_node(address, 0, Bytes::ZERO)?;
            self.index.as_mut()?[place] = node as u32 + 1;
        }
        Some(self.index.as_ref()?[place] - 1)
    }
}

fn span(start: usize, length: usize) -> Range<usize> {
    start..start + length
}

/// The entry of `index` that holds `address`, or the empty one that would.
fn place_of(address: usize, index: &[u32], nodes: &[Node]) -> usize {
    // Neighbours in the heap are neighbours in the table, which saves most cache misses.
    let scattered = (address >> 7).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - index.len().ilog2());
    let mut place = scattered + (address >> 4) % 8;
    loop {
        place &= index.len() - 1;
        if index[place].checked_sub(1).is_none_or(|node| nodes[node as usize].address == address) {
            return place;
        }
        place += 1;
    }
}

/// A vector in mapped memory, with fewer than 2^32 entries.
struct List<T> {
    table: Option<Table<T>>,
    len: usize,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { table: None, len: 0 }
    }
}

impl<T: Zeroable + Copy> List<T> {
    fn get(&self) -> &[T] {
        self.table.as_ref().map_or(&[], |table| &table[..self.len])
    }

    fn get_mut(&mut self) -> &mut [T] {
        self.table.as_mut().map_or(&mut [], |table| &mut table[..self.len])
    }

    /// Returns the entry's index, or `None` if there is no room.
    fn push(&mut self, entry: T) -> Option<usize> {
        if self.table.as_ref().is_none_or(|table| table.len() == self.len) {
            let capacity = u32::try_from((self.len * 2).max(1024)).ok()?;
            let mut larger = Table::new(capacity as usize).ok()?;
            larger[..self.len].copy_from_slice(self.get());
            self.table = Some(larger);
        }
        self.table.as_mut()?[self.len] = entry;
        self.len += 1;
        Some(self.len - 1)
    }
}

impl Write for List<u8> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().try_for_each(|byte| self.push(byte).map(drop)).ok_or(fmt::Error)
    }
}
