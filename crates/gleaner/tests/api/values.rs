//! Each kind of value keeps its contents when objects move.

use std::collections::{BTreeMap, HashMap, VecDeque};

use gleaner::{NanBox, Pack, Unboxed, alloc_dyn, gc_dyn};

use crate::*;

#[derive(Trace)]
enum Tree<'m, T> {
    Leaf(T),
    Branch { children: Vec<Tree<'m, T>>, label: Gc<'m, str> },
}

#[derive(Trace)]
struct Everything<'m> {
    tuple: (u8, Link<'m>),
    array: [Gc<'m, Node<'m>>; 70],
    boxed: Box<Gc<'m, Node<'m>>>,
    queue: VecDeque<Link<'m>>,
    hashed: HashMap<String, Gc<'m, Node<'m>>>,
    ordered: BTreeMap<u8, Gc<'m, Node<'m>>>,
    result: Result<u8, Gc<'m, Node<'m>>>,
    tree: Tree<'m, Gc<'m, Node<'m>>>,
}

#[test]
fn derived_types_and_standard_containers() {
    stressed(|m| {
        let root = m.root(m.alloc(Everything {
            tuple: (0, Some(node(m, 1))),
            array: std::array::from_fn(|at| node(m, at as u64)),
            boxed: Box::new(node(m, 2)),
            queue: [None, Some(node(m, 3))].into(),
            hashed: [("key".into(), node(m, 4))].into(),
            ordered: [(0, node(m, 5))].into(),
            result: Err(node(m, 6)),
            tree: Tree::Branch { children: vec![Tree::Leaf(node(m, 7))], label: m.alloc_str("é").unwrap() },
        }));
        move_everything(m);
        let all = root.get(m);
        let Tree::Branch { children, label } = &all.tree else { panic!("the variant changed") };
        let Tree::Leaf(leaf) = children[0] else { panic!("the variant changed") };
        let (first, third, sixth) = (all.tuple.1.unwrap(), all.queue[1].unwrap(), all.result.err().unwrap());
        let nodes = [first, *all.boxed, third, all.hashed["key"], all.ordered[&0], sixth, leaf];
        assert_eq!((nodes.map(|node| node.value), &**label), ([1, 2, 3, 4, 5, 6, 7], "é"));
        assert!(all.array.iter().map(|node| node.value).eq(0..70));
    });
}

#[test]
fn slices_of_every_size() {
    stressed(|m| {
        for len in [0, 1, 100, 100_000] {
            let root = m.root(m.alloc_slice(len, |at| (at as u8, Field::new(node(m, at as u64)))).unwrap());
            m.collect(Request::Full);
            root.get(m).iter().step_by(7).for_each(|(_, field)| field.set(m, node(m, field.get().value)));
            m.collect(Request::Young);
            assert!(root.get(m).iter().map(|(_, field)| field.get().value).eq(0..len as u64));
        }
    });
}

trait Named<'m> {
    fn name(&self) -> Gc<'m, str>;
}
gc_dyn!(Named<'m>);

#[derive(Trace)]
struct Class<'m>(u64, Gc<'m, str>);

impl<'m> Named<'m> for Class<'m> {
    fn name(&self) -> Gc<'m, str> {
        self.1
    }
}

#[test]
fn trait_objects_and_downcasts() {
    stressed(|m| {
        let root = m.root(alloc_dyn!(m, Class(3, m.alloc_concat(&["Po", "int"]).unwrap()) => dyn Named));
        move_everything(m);
        let erased = Gc::erase(*root.get(m));
        assert_eq!(&*Gc::downcast::<dyn Named>(erased).unwrap().name(), "Point");
        assert_eq!(Gc::downcast::<Class>(erased).unwrap().0, 3);
        assert!(Gc::downcast::<Node>(erased).is_none() && Gc::downcast::<str>(erased).is_none());
        assert!(Gc::downcast::<[u8]>(root.get(m).name()).is_none());
    });
}

#[derive(Clone, Copy, Trace, Pack)]
pub enum Value<'m> {
    Nil,
    Int(i64),
    Float(f64),
    Char(char),
    Text(Gc<'m, str>),
    Number(Gc<'m, u64>),
}

#[test]
fn packed_enums_never_mistake_a_number_for_a_reference() {
    stressed(|m| {
        let text = m.alloc_str("text").unwrap();
        let address = text.as_ptr().addr() as i64 - 16;
        let values = [
            Value::Nil,
            Value::Int(address),
            Value::Float(f64::from_bits(address as u64)),
            Value::Char('é'),
            Value::Text(text),
            Value::Number(m.alloc(9)),
        ];
        let root = m.root(m.alloc(values.map(Field::new)));
        move_everything(m);
        assert!(matches!(
            root.get(m).each_ref().map(Field::get),
            [Value::Nil, Value::Int(int), Value::Float(float), Value::Char('é'), Value::Text(text), Value::Number(n)]
                if int == address && float.to_bits() == address as u64 && &*text == "text" && *n == 9
        ));
    });
}

#[test]
fn the_one_word_value_holds_every_float() {
    stressed(|m| {
        let mut random = fastrand::Rng::with_seed(2);
        let edges = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::MIN_POSITIVE, f64::NAN, -f64::NAN];
        let any = (0..10_000).map(|_| f64::from_bits(random.u64(..) | (random.u64(..2) * (0xfff << 52))));
        let floats: Vec<_> = edges.into_iter().chain(any).collect();
        let boxed = |at: usize| Field::new(NanBox::<Gc<u64>>::float(floats[at]));
        let root = m.root(m.alloc_slice(floats.len(), boxed).unwrap());
        move_everything(m);
        for (field, float) in root.get(m).iter().zip(floats) {
            let Unboxed::Float(read) = field.get().unbox() else { panic!("{float} is no longer a float") };
            assert!(read.to_bits() == float.to_bits() || read.is_nan() && float.is_nan());
        }
    });
}

#[test]
fn identity_hashes_survive_moves_and_tell_objects_apart() {
    stressed(|m| {
        let root = m.root((0..1000).map(|value| node(m, value)).collect::<Vec<_>>());
        let hashes = |m: &Mutator| root.get(m).iter().map(|&node| Gc::identity_hash(node, m)).collect();
        let mut before: Vec<_> = hashes(m);
        move_everything(m);
        assert_eq!(before, hashes(m));
        before.sort_unstable();
        before.dedup();
        assert!(before.len() > 990);
    });
}

#[derive(Clone, Copy, Trace, Pack)]
enum Entry<'m> {
    Vacant,
    Link(Gc<'m, u64>),
    Live(Value<'m>),
    Removed(u64),
    Moved(Place<'m>),
}

#[derive(Clone, Copy, Trace, Pack)]
enum Place<'m> {
    Before(Gc<'m, u64>),
    After(Gc<'m, u64>),
}

#[test]
fn an_enum_inside_a_packed_enum_keeps_its_variant() {
    #[derive(Clone, Copy, Trace, Pack)]
    enum Outer<'m> {
        _Other(Gc<'m, u64>),
        _Nothing,
        Inner(Entry<'m>),
    }
    fn describe(entry: Option<Outer<'_>>) -> String {
        let Some(Outer::Inner(entry)) = entry else { return "not inner".into() };
        match entry {
            Entry::Vacant => "vacant".into(),
            Entry::Link(to) => format!("link {to}"),
            Entry::Live(Value::Nil) => "nil".into(),
            Entry::Live(Value::Int(number)) => format!("int {number}"),
            Entry::Live(Value::Float(number)) => format!("float {number}"),
            Entry::Live(Value::Char(letter)) => format!("char {letter}"),
            Entry::Live(Value::Text(text)) => format!("text {text}"),
            Entry::Live(Value::Number(number)) => format!("number {number}"),
            Entry::Removed(hash) => format!("removed {hash}"),
            Entry::Moved(Place::Before(place)) => format!("before {place}"),
            Entry::Moved(Place::After(place)) => format!("after {place}"),
        }
    }
    // A shared heap marks the first word of a wide value as it stores it.
    let heap = Heap::new_shared(checked()).unwrap();
    heap.attach(|m| {
        let text = Value::Text(m.alloc_str("a").unwrap());
        let values = [
            Value::Nil,
            Value::Int(-1),
            Value::Float(0.5),
            Value::Char('é'),
            text,
            Value::Number(m.alloc(1)),
        ];
        let places = [Place::Before(m.alloc(2)), Place::After(m.alloc(3))];
        let others = [Entry::Vacant, Entry::Link(m.alloc(4)), Entry::Removed(u64::MAX)];
        let entries = values.map(Entry::Live).into_iter().chain(places.map(Entry::Moved)).chain(others);
        let entries: Vec<_> = entries.map(|entry| Some(Outer::Inner(entry))).collect();
        let fields = m.alloc_slice(entries.len(), |_| Field::new(None)).unwrap();
        fields.iter().zip(&entries).for_each(|(field, &entry)| field.set(m, entry));
        let (expected, fields) = (Vec::from_iter(entries.into_iter().map(describe)), m.root(fields));
        move_everything(m);
        assert_eq!(Vec::from_iter(fields.get(m).iter().map(Field::get).map(describe)), expected);
    })
    .unwrap();
}
