//! The objects of a driver's graph. Each is seen as plain contents and a row of slots.

use gleaner::{ByIdentity, Field, Gc, GcMap, GcVec, Leaf, Lock, Pack, Trace};

use super::Mutator;
use super::parcel::Parcel;
use super::witness::Witness;

pub type NodeRef<'m> = Gc<'m, Node<'m>>;
pub type Map<'m> = GcMap<'m, ByIdentity<'m, Node<'m>>, Value<'m>>;

#[derive(Clone, Copy, Trace, Pack)]
pub enum Value<'m> {
    Nil,
    Int(i64),
    Float(f64),
    Node(Gc<'m, Node<'m>>),
    Resource(Gc<'m, Resource<'m>>),
    Array(Gc<'m, [Field<Value<'m>>]>),
    Text(Gc<'m, str>),
    List(Gc<'m, Lock<Vec<Value<'m>>>>),
    Vector(Gc<'m, GcVec<'m, Value<'m>>>),
    Map(Gc<'m, Map<'m>>),
    Parcel(Gc<'m, Parcel<'m>>),
}

/// Its slots are `next` and `value`.
#[derive(Trace)]
pub struct Node<'m> {
    pub serial: u64,
    pub next: Field<Option<NodeRef<'m>>>,
    pub value: Field<Value<'m>>,
}

/// Its slots are `fixed`, an enum that the collector needs code to trace, and `value`.
#[derive(Trace)]
pub struct Resource<'m> {
    pub witness: Leaf<Witness>,
    pub fixed: Value<'m>,
    pub value: Field<Value<'m>>,
}

/// The contents of a string. Some characters take several bytes.
pub fn text(serial: u64, length: usize) -> String {
    let pattern = format!("{serial:x}é√");
    let mut text = pattern.repeat(length / pattern.len());
    text.extend(std::iter::repeat_n('.', length - text.len()));
    text
}

impl<'m> Value<'m> {
    pub fn describe(self) -> String {
        match self {
            Self::Nil => "nil".into(),
            Self::Int(number) => format!("the integer {number}"),
            Self::Float(number) => format!("the float {:x}", number.to_bits()),
            Self::Node(node) => format!("node {:x}", node.serial),
            Self::Resource(_) => "a resource".into(),
            Self::Array(array) => format!("an array of {}", array.len()),
            Self::Text(text) => format!("a string of {} bytes", text.len()),
            Self::List(_) => "a list".into(),
            Self::Vector(_) => "a vector".into(),
            Self::Map(_) => "a map".into(),
            Self::Parcel(parcel) => format!("parcel {:x}", parcel.serial),
        }
    }

    pub fn slot_count(self, m: &'m Mutator) -> usize {
        match self {
            Self::Node(_) | Self::Resource(_) => 2,
            Self::Array(array) => array.len(),
            Self::List(list) => list.read(m).len(),
            Self::Vector(vector) => vector.len(),
            Self::Map(map) => 2 * map.len(),
            _ => 0,
        }
    }

    /// `index` is below [`slot_count`](Self::slot_count).
    pub fn slot(self, m: &'m Mutator, index: usize) -> Self {
        match (self, index) {
            (Self::Node(node), 0) => node.next.get().map_or(Self::Nil, Self::Node),
            (Self::Node(node), _) => node.value.get(),
            (Self::Resource(resource), 0) => resource.fixed,
            (Self::Resource(resource), _) => resource.value.get(),
            (Self::Array(array), _) => array[index].get(),
            (Self::List(list), _) => list.read(m)[index],
            (Self::Vector(vector), _) => vector.get(index).expect("the index is in range"),
            (Self::Map(map), _) => {
                let mut keys: Vec<_> = map.iter().map(|(key, _)| key.0).collect();
                let key = *keys.select_nth_unstable_by_key(index / 2, |key| key.serial).1;
                // A look-up, which shows whether the key is still found where its hash leads.
                if index.is_multiple_of(2) {
                    Self::Node(key)
                } else {
                    map.get(m, ByIdentity(key)).unwrap_or(Self::Nil)
                }
            }
            _ => unreachable!("it has no slots"),
        }
    }

    /// Where the object is, for telling copies apart between two safepoints.
    pub fn address(self) -> Option<*const ()> {
        fn of<T: ?Sized>(object: &T) -> Option<*const ()> {
            Some(std::ptr::from_ref(object).cast())
        }
        match self {
            Self::Nil | Self::Int(_) | Self::Float(_) => None,
            Self::Node(object) => of(&*object),
            Self::Resource(object) => of(&*object),
            Self::Array(object) => of(&*object),
            Self::Text(object) => of(&*object),
            Self::List(object) => of(&*object),
            Self::Vector(object) => of(&*object),
            Self::Map(object) => of(&*object),
            Self::Parcel(object) => of(&*object),
        }
    }

    pub fn identity_hash(self, m: &'m Mutator) -> Option<u64> {
        Some(match self {
            Self::Nil | Self::Int(_) | Self::Float(_) => return None,
            Self::Node(object) => Gc::identity_hash(object, m),
            Self::Resource(object) => Gc::identity_hash(object, m),
            Self::Array(object) => Gc::identity_hash(object, m),
            Self::Text(object) => Gc::identity_hash(object, m),
            Self::List(object) => Gc::identity_hash(object, m),
            Self::Vector(object) => Gc::identity_hash(object, m),
            Self::Map(object) => Gc::identity_hash(object, m),
            Self::Parcel(object) => Gc::identity_hash(object, m),
        })
    }
}
