//! Objects with a tail, with more than a word's alignment, or with a base in front.

use std::rc::Rc;

use gleaner::{Lock, WithTail, alloc_dyn, gc_dyn};

use crate::*;

#[derive(Trace)]
enum Capture<'m> {
    Node(Gc<'m, Node<'m>>),
    Number(u64),
}

#[test]
fn a_head_and_its_tail_are_traced_whatever_their_shapes() {
    with(checked(), |m| {
        for len in [0, 1, 5, 3000, 40_000] {
            m.reserve(8 * MIB).unwrap();
            let link = |at| Field::new(Some(node(m, at as u64)));
            let capture =
                |at| if at % 2 == 0 { Capture::Node(node(m, at as u64)) } else { Capture::Number(at as u64) };
            let all = m.root((
                m.alloc_with_tail((1_u8, link(7)), len, link).unwrap(),
                m.alloc_with_tail(node(m, 7), len, capture).unwrap(),
                m.alloc_with_slice(vec![node(m, 7)], &vec![9_u8; len]).unwrap(),
                m.alloc_with_str(7_u16, &"é".repeat(len)).unwrap(),
            ));
            move_everything(m);
            all.get(m).0.head.1.set(m, Some(node(m, 8)));
            all.get(m).0.tail.iter().zip(1..).for_each(|(field, value)| field.set(m, Some(node(m, value))));
            move_everything(m);

            let (fields, captures, bytes, text) = all.get(m);
            let heads = [
                fields.head.1.get().unwrap().value,
                captures.head.value,
                bytes.head[0].value,
                text.head.into(),
            ];
            assert_eq!(heads, [8, 7, 7, 7]);
            assert!(fields.tail.iter().map(|field| field.get().unwrap().value).eq(1..=len as u64));
            let value = |capture: &Capture| match *capture {
                Capture::Node(node) => node.value,
                Capture::Number(number) => number,
            };
            assert!(captures.tail.iter().map(value).eq(0..len as u64));
            assert!(bytes.tail == vec![9; len] && text.tail == "é".repeat(len));
            assert!(Gc::downcast::<WithTail<u16, str>>(Gc::erase(*text)).is_some());
            assert!(Gc::downcast::<WithTail<u16, [u8]>>(Gc::erase(*text)).is_none());
        }
    });
}

#[test]
fn a_head_is_dropped_once_also_if_its_tail_is_never_finished() {
    let witness = Rc::new(());
    stressed(|m| {
        let element = |at| if at < 2 { witness.clone() } else { panic!("halfway") };
        assert_panics("halfway", || m.alloc_with_tail(witness.clone(), 3, element).is_ok());
        m.alloc_with_tail(witness.clone(), 2, element).unwrap();
        assert_eq!(Rc::strong_count(&witness), 4);
        assert_usable(m);
        assert_eq!(Rc::strong_count(&witness), 1);
    });
}

/// Checks its own address, even as it is dropped.
#[derive(Trace)]
#[trace(leaf)]
#[repr(align(32))]
struct Vector(u128, Rc<()>);

impl Drop for Vector {
    fn drop(&mut self) {
        assert_aligned(self);
    }
}

fn assert_aligned<T: ?Sized>(value: &T) {
    assert!(std::hint::black_box(std::ptr::from_ref(value)).addr().is_multiple_of(align_of_val(value)));
}

trait Wide {
    fn number(&self) -> u128;
}
gc_dyn!(Wide);

impl Wide for u128 {
    fn number(&self) -> u128 {
        assert_aligned(self);
        *self
    }
}

#[derive(Trace)]
struct Aligned<'m> {
    alone: Gc<'m, u128>,
    with_field: Gc<'m, (u128, Field<Link<'m>>)>,
    locked: Gc<'m, Lock<(u128, Link<'m>)>>,
    slice: Gc<'m, [(u128, Field<Link<'m>>)]>,
    tailed: Gc<'m, WithTail<Vector, [u8]>>,
    unsized_: Gc<'m, dyn Wide>,
}

#[test]
fn values_keep_their_alignment_wherever_they_move() {
    let (witness, big) = (Rc::new(()), |at: u64| u128::MAX / 3 - u128::from(at));
    for options in [checked().stress(7), checked().stress(30).fail_evacuation(5)] {
        with(options, |m| {
            let (mut all, mut random) = (m.root(Vec::<(u64, Aligned)>::new()), fastrand::Rng::with_seed(1));
            for at in 0..600 {
                let (link, len) = (|| Some(node(m, at)), if at % 100 == 0 { 3000 } else { at as usize % 4 });
                let aligned = Aligned {
                    alone: m.alloc(big(at)),
                    with_field: m.alloc((big(at), Field::new(link()))),
                    locked: m.alloc(Lock::new((big(at), link()))),
                    slice: m.alloc_slice(len, |_| (big(at), Field::new(link()))).unwrap(),
                    tailed: m.alloc_with_slice(Vector(big(at), witness.clone()), &vec![3; len]).unwrap(),
                    unsized_: alloc_dyn!(m, big(at) => dyn Wide),
                };
                // A hashed object grows by a word when it moves.
                _ = at.is_multiple_of(3).then(|| (Gc::id(aligned.alone), Gc::id(aligned.tailed)));
                let list = all.get_mut(m);
                list.push((at, aligned));
                if list.len() > 40 {
                    list.swap_remove(random.usize(..list.len()));
                }
                for (at, it) in list.iter() {
                    let mut locked = it.locked.write(m);
                    assert_aligned(&it.tailed.head);
                    assert_aligned(&*it.slice);
                    let numbers =
                        [&*it.alone, &it.with_field.0, &locked.0, &it.tailed.head.0].map(Wide::number);
                    assert_eq!((numbers, it.unsized_.number()), ([big(*at); 4], big(*at)));
                    assert_eq!(locked.1.replace(node(m, *at)).unwrap().value, *at);
                    for (number, field) in it.slice.iter().rev().take(3).chain([&*it.with_field]) {
                        assert_eq!(
                            (*number, field.swap(m, Some(node(m, *at))).unwrap().value),
                            (big(*at), *at)
                        );
                    }
                    assert!(
                        it.tailed.tail.iter().all(|&byte| byte == 3)
                            && Rc::ptr_eq(&it.tailed.head.1, &witness)
                    );
                }
                m.safepoint().unwrap();
                if at % 150 == 0 {
                    move_everything(m);
                }
            }
        });
        assert_eq!(Rc::strong_count(&witness), 1);
    }
}

#[derive(Trace)]
#[repr(C)]
struct Derived<'m>(Node<'m>, Link<'m>);

#[test]
fn a_reference_to_a_base_keeps_the_whole_object() {
    stressed(|m| {
        let whole = m.alloc(Derived(Node { value: 1, next: Field::new(None) }, Some(node(m, 2))));
        assert_panics("needs the field that the object starts with", || _ = Gc::upcast(whole, m, |it| &it.1));
        assert_panics("cannot be upcast", || _ = Gc::upcast(m.alloc([1_u128]), m, |it| &it[0]));
        assert_panics("cannot be pinned", || m.pin(Gc::upcast(m.alloc([1_u64, 2]), m, |it| &it[0])));
        let base = m.root(Gc::upcast(whole, m, |it| &it.0));
        move_everything(m);
        base.get(m).next.set(m, Some(node(m, 3)));
        move_everything(m);
        let Derived(base, rest) = Gc::get(Gc::downcast(*base.get(m)).unwrap());
        assert_eq!([base.value, rest.unwrap().value, base.next.get().unwrap().value], [1, 2, 3]);
    });
}

#[test]
fn a_type_that_pauses_borrow_uniquely_cannot_be_pinned() {
    struct ByHand(#[expect(dead_code, reason = "it gives the type a size")] u8);
    // SAFETY: it holds no reference.
    unsafe impl Trace<'_> for ByHand {
        type At<'a> = Self;
        fn trace(_: &Self, _: &mut gleaner::Tracer<'_, '_>) {}
        fn update(_: &mut Self, _: &mut gleaner::Tracer<'_, '_>) {}
    }
    stressed(|m| {
        assert_panics("hand-written `Trace` cannot be pinned", || m.pin(m.alloc(ByHand(1))));
        assert_panics("hand-written `Trace` cannot be pinned", || {
            m.pin(m.alloc_slice(2, |_| ByHand(1)).unwrap())
        });
    });
}

#[test]
fn objects_of_one_type_lie_together_however_they_are_interleaved() {
    with(checked(), |m| {
        let place_of_next = |value| {
            m.alloc_slice_fill(100, 0_u8).unwrap();
            m.alloc(value);
            std::ptr::from_ref(Gc::get(node(m, value))).addr()
        };
        let places: Vec<usize> = (0..1000).map(place_of_next).collect();
        let neighbours = places.windows(2).filter(|pair| pair[1] == pair[0] + 8 + size_of::<Node<'_>>());
        assert!(neighbours.count() > 950);
    });
}

#[test]
fn a_reservation_is_not_used_up_by_one_buffer_for_each_type() {
    with(checked().heap(256 * MIB), |m| {
        let one_of_each = |m: &Mutator| _ = (m.alloc(0_u64), m.alloc([0_u64; 2]), m.alloc([0_u64; 3]));
        // A thread's buffers grow to their full size only as it uses them.
        (0..30_000).for_each(|_| one_of_each(m));
        m.collect(Request::Young);
        let before = m.memory_used();
        m.reserve(64_usize << 10).unwrap();
        one_of_each(m);
        assert!((m.memory_used() - before).get() <= 32 << 10);
    });
}
