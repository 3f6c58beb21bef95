//! Comparing the heap with the shadow graph.

use gleaner::Bytes;

use super::Mutator;
use super::objects::{Value, text};
use super::parcel::PARCEL_SIZE;
use super::shadow::{Kind, Model, Shadow, Shape};

/// A value in the heap, with what it must be.
#[derive(Clone, Copy)]
pub struct Known<'m> {
    pub value: Value<'m>,
    pub model: Model,
}

impl<'m> Known<'m> {
    pub const NIL: Self = Self { value: Value::Nil, model: Model::Nil };

    /// Checks the value itself, but not what its slots hold.
    pub fn check(self, m: &'m Mutator, shadow: &Shadow) -> Self {
        match (self.value, self.model) {
            (Value::Nil, Model::Nil) => {}
            (Value::Int(found), Model::Int(expected)) if found == expected => {}
            (Value::Float(found), Model::Float(expected)) if found.to_bits() == expected => {}
            (Value::Parcel(parcel), Model::Parcel(serial)) => parcel.check(m, serial),
            (value, Model::Object(id)) => check_object(m, value, &shadow[id]),
            (value, model) => panic!("expected {model:x?}, found {}", value.describe()),
        }
        self
    }

    /// What a slot of the checked object holds, not yet checked itself.
    pub fn slot(self, m: &'m Mutator, shadow: &Shadow, index: usize) -> Self {
        let Model::Object(id) = self.model else { unreachable!("only objects have slots") };
        Self { value: self.value.slot(m, index), model: shadow[id].slots[index] }
    }
}

fn check_object<'m>(m: &'m Mutator, value: Value<'m>, shape: &Shape) {
    let Shape { kind, serial, hash, .. } = *shape;
    match (value, kind) {
        (Value::Node(node), Kind::Node) if node.serial == serial => {}
        (Value::Resource(resource), Kind::Resource) => resource.witness.0.check(serial),
        (Value::Text(found), Kind::Text { length }) if *found == text(serial, length) => {}
        (Value::Array(_), Kind::Array) | (Value::List(_), Kind::List) => {}
        (Value::Vector(_), Kind::Vector) | (Value::Map(_), Kind::Map) => {}
        _ => panic!("expected {kind:?} {serial:x}, found {} that differs", value.describe()),
    }
    assert_eq!(value.slot_count(m), shape.slots.len(), "{kind:?} {serial:x} has another number of slots");
    assert!(hash.is_none() || hash == value.identity_hash(m), "{kind:?} {serial:x} has a new identity hash");
}

pub struct Audit {
    /// Roughly what is reachable.
    pub live: Bytes,
    /// The serial numbers of the resources that have become unreachable since the last audit.
    pub dead_resources: Vec<u64>,
}

/// Checks all that the roots reach, and drops the rest from the shadow graph.
pub fn audit<'m>(m: &'m Mutator, shadow: &mut Shadow, roots: impl Iterator<Item = Known<'m>>) -> Audit {
    let mut addresses = vec![None; shadow.id_bound()];
    let mut pending = Vec::from_iter(roots);
    let mut live = Bytes::ZERO;
    while let Some(known) = pending.pop() {
        if let Model::Object(id) = known.model
            && let Some(address) = addresses[id.index()]
        {
            let Shape { kind, serial, .. } = shadow[id];
            assert_eq!(known.value.address(), Some(address), "{kind:?} {serial:x} is in two places");
            continue;
        }
        match known.check(m, shadow).model {
            Model::Object(id) => {
                addresses[id.index()] = known.value.address();
                live += shadow[id].size();
                pending.extend((0..shadow[id].slots.len()).map(|index| known.slot(m, shadow, index)));
            }
            Model::Parcel(_) => live += PARCEL_SIZE,
            _ => {}
        }
    }
    Audit { live, dead_resources: shadow.sweep(|id| addresses[id.index()].is_some()) }
}
