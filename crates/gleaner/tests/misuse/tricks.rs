//! Subtyping, and generics that try to fool the derive.

crate::misuses! {
    lock_weakened_by_subtyping fails with "E0308" {
        let lock: Gc<Lock<Leaf<for<'a> fn(&'a u8)>>> = m.alloc(Lock::new(Leaf((|_| ()) as fn(&u8))));
        #[cfg(misuse)] keep::<Gc<Lock<Leaf<fn(&'static u8)>>>>(lock);
    }
    shared_root_weakened_by_subtyping fails with "E0308" {
        let root: Root<Leaf<for<'a> fn(&'a u8)>> = m.root(Leaf((|_| ()) as fn(&u8)));
        #[cfg(misuse)] keep::<&Root<Leaf<fn(&'static u8)>>>(&root);
    }
    reference_behind_a_static_parameter fails with "must outlive `'static`" {
        #[derive(Trace)]
        struct Hidden<T: 'static>(Leaf<T>);
        m.root(Hidden(Leaf(7)));
        #[cfg(misuse)] fn hide(m: &Mutator) { m.root(Hidden(Leaf(node(m)))); }
    }
    reference_behind_an_associated_type fails with "lifetime" {
        trait Names { type Target; }
        impl Names for u8 { type Target = Gc<'static, u8>; }
        #[derive(Trace)]
        struct Hidden(u8, #[cfg(misuse)] <u8 as Names>::Target);
    }
    reference_behind_a_shadowed_name fails with "lifetime" {
        #[cfg(misuse)] type String = Gc<'static, u8>;
        #[derive(Trace)]
        struct Hidden(String);
    }
    walk_supplied_for_a_type_that_is_not_traced fails with "E0200" {
        use gleaner::__private::*;
        struct Hidden<'m>(Gc<'m, u8>);
        #[cfg(misuse)]
        impl<'m> Walks<'m, Hidden<'m>> for Member<Hidden<'m>, false> {
            const SHAPE: Shape = Shape::LEAF;
            fn trace(_: &Hidden<'m>, _: &mut Tracer<'_, '_>) {}
            fn update(_: &mut Hidden<'m>, _: &mut Tracer<'_, '_>) {}
            fn measure(_: &Hidden<'m>, _: &mut Meter) {}
        }
    }
    single_heap_in_a_listener fails with "E0277" {
        let heap = m.heap().clone();
        Options::new().listener(move |_: &observe::Event<'_>| { #[cfg(misuse)] keep(&heap); });
    }
}
