//! Values that nest far deeper than a collector thread's stack could recurse.

use std::collections::BTreeMap;

use gleaner::__private::CyclePoint;
use gleaner::{DynBox, Lock, gc_dyn};

use crate::*;

trait Wrapper<'m> {
    fn inner(&self) -> &Json<'m>;
}
gc_dyn!(Wrapper<'m>);

impl<'m> Wrapper<'m> for Json<'m> {
    fn inner(&self) -> &Self {
        self
    }
}

#[derive(Trace)]
enum Json<'m> {
    Number(Gc<'m, u64>),
    Array(Vec<Json<'m>>, Gc<'m, u64>),
    Optional(Option<Box<Json<'m>>>),
    Object(BTreeMap<u8, Json<'m>>),
    Wrapped(DynBox<'m, dyn Wrapper<'m>>),
}

const DEPTH: u64 = 80_000;

fn nested(m: &Mutator, kinds: std::ops::Range<u64>) -> Json<'_> {
    (0..DEPTH).zip(kinds.cycle()).fold(Json::Number(m.alloc(DEPTH)), |inner, (level, kind)| match kind {
        0 => Json::Array(vec![inner], m.alloc(level)),
        1 => Json::Optional(Some(Box::new(inner))),
        2 => Json::Object(BTreeMap::from([(0, inner)])),
        _ => Json::Wrapped(DynBox::new(inner)),
    })
}

fn assert_intact(mut json: &Json<'_>) {
    for level in (0..DEPTH).rev() {
        json = match json {
            Json::Array(items, number) if **number == level => &items[0],
            Json::Optional(Some(inner)) => inner,
            Json::Object(members) => &members[&0],
            Json::Wrapped(wrapper) => wrapper.inner(),
            _ => panic!("level {level} is wrong"),
        };
    }
    assert!(matches!(json, Json::Number(number) if **number == DEPTH));
}

/// The test's own thread has a stack like a collector thread's, and does most of the work.
#[test]
fn tracing_and_measuring_do_not_recurse() {
    for kinds in [0..1, 1..4] {
        let heap = Heap::new(checked()).unwrap();
        heap.attach(|m| {
            let state = m.root((m.alloc(Lock::new(nested(m, kinds.clone()))), nested(m, kinds)));
            assert!(m.memory_used().get() > DEPTH as usize * size_of::<Json>());
            m.collect(Request::Young);
            m.hold_cycle_at(CyclePoint::MarkingPartway);
            drop(state.get(m).0.write(m));
            move_everything(m);
            assert_intact(&state.get(m).0.read(m));
            assert_intact(&state.get(m).1);
            // Dropping such a value recurses, as it does anywhere in Rust.
            std::mem::forget(std::mem::replace(&mut *state.get(m).0.write(m), Json::Optional(None)));
            std::mem::forget(state.into_inner(m));
        })
        .unwrap();
    }
}
