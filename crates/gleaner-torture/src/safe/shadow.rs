//! The mirror of one driver's graph, in ordinary memory.

use std::ops::{Index, IndexMut};

use gleaner::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(usize);

impl Id {
    pub fn index(self) -> usize {
        self.0
    }
}

/// What a slot must hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Model {
    Nil,
    Int(i64),
    /// As bits, since some are not numbers.
    Float(u64),
    Object(Id),
    /// By its serial number.
    Parcel(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Node,
    Resource,
    Array,
    Text { length: usize },
    List,
    Vector,
    Map,
}

/// What an object must be.
#[derive(Debug)]
pub struct Shape {
    pub kind: Kind,
    /// Random, and the source of the object's plain contents.
    pub serial: u64,
    /// A map's are each key and then its value, in order of the keys' serial numbers.
    pub slots: Vec<Model>,
    /// Its identity hash, once that has been asked for.
    pub hash: Option<u64>,
}

impl Shape {
    /// Roughly what it takes in the heap, leaning high.
    pub fn size(&self) -> Bytes {
        let slots = self.slots.len();
        Bytes::new(match self.kind {
            Kind::Node | Kind::Resource => 64,
            Kind::Array => 24 + 16 * slots,
            Kind::Text { length } => 24 + length,
            Kind::List => 64,
            Kind::Vector | Kind::Map => 192 + 48 * slots,
        })
    }
}

#[derive(Default)]
pub struct Shadow {
    shapes: Vec<Option<Shape>>,
    vacant: Vec<Id>,
}

impl Shadow {
    pub fn add(&mut self, shape: Shape) -> Id {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.shapes.push(None);
            Id(self.shapes.len() - 1)
        });
        self.shapes[id.0] = Some(shape);
        id
    }

    /// One more than the highest index of any `Id`.
    pub fn id_bound(&self) -> usize {
        self.shapes.len()
    }

    /// Forgets what is unreachable, and returns the serial numbers of the resources among it.
    pub fn sweep(&mut self, is_reachable: impl Fn(Id) -> bool) -> Vec<u64> {
        let mut resources = Vec::new();
        for (index, place) in self.shapes.iter_mut().enumerate() {
            if let Some(shape) = place.take_if(|_| !is_reachable(Id(index))) {
                self.vacant.push(Id(index));
                resources.extend((shape.kind == Kind::Resource).then_some(shape.serial));
            }
        }
        resources
    }
}

impl Index<Id> for Shadow {
    type Output = Shape;

    fn index(&self, id: Id) -> &Shape {
        self.shapes[id.0].as_ref().expect("only unreachable shapes are swept")
    }
}

impl IndexMut<Id> for Shadow {
    fn index_mut(&mut self, id: Id) -> &mut Shape {
        self.shapes[id.0].as_mut().expect("only unreachable shapes are swept")
    }
}
