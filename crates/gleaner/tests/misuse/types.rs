//! Types that the collector could not trace, or could not keep a barrier on.

crate::misuses! {
    borrowed_member fails with "lifetime" {
        #[derive(Trace)]
        struct Holder<'m>(Gc<'m, u8>, #[cfg(misuse)] &'m u8);
    }
    borrow_in_a_leaf fails with "lifetime" {
        #[derive(Trace)]
        struct Holder<'m>(Gc<'m, u8>, #[cfg(misuse)] Leaf<&'m u8>);
    }
    static_borrow_of_a_gc_in_a_leaf fails with "E0491" {
        #[derive(Trace)]
        struct Holder<'m>(Gc<'m, u8>, #[cfg(misuse)] Leaf<&'static Gc<'m, u8>>);
    }
    gc_in_a_cell fails with "lifetime" {
        #[derive(Trace)]
        struct Holder<'m>(Gc<'m, u8>, #[cfg(misuse)] Cell<Option<Gc<'m, u8>>>);
    }
    gc_in_a_ref_cell fails with "lifetime" {
        #[derive(Trace)]
        struct Holder<'m>(Gc<'m, u8>, #[cfg(misuse)] RefCell<Vec<Gc<'m, u8>>>);
    }
    gc_in_an_rc fails with "lifetime" {
        #[derive(Trace)]
        struct Holder<'m>(Gc<'m, u8>, #[cfg(misuse)] Rc<Gc<'m, u8>>);
    }
    gc_keys_in_a_member fails with "lifetime" {
        #[derive(Trace)]
        struct Holder<'m>(Gc<'m, u8>, #[cfg(misuse)] HashMap<Gc<'m, u8>, u8>);
    }
    gc_as_a_hashed_key fails with "E0277" {
        let gc = node(m);
        #[cfg(misuse)] HashMap::from([(gc, 1)]);
    }
    gc_as_an_ordered_key fails with "E0277" {
        let gc = node(m);
        #[cfg(misuse)] BTreeMap::from([(gc, 1)]);
    }
    derived_type_with_drop fails with "E0119" {
        #[derive(Trace)]
        struct Holder<'m>(Gc<'m, u8>);
        #[cfg(misuse)] impl Drop for Holder<'_> { fn drop(&mut self) {} }
    }
    field_behind_a_vec fails with "must sit inline" {
        let fields = vec![Field::new(node(m))];
        #[cfg(misuse)] m.alloc(fields);
    }
    field_behind_a_box fails with "must sit inline" {
        let boxed = Box::new(Node::default());
        #[cfg(misuse)] m.alloc(boxed);
    }
    field_inside_a_lock fails with "cannot sit inside a `Lock`" {
        let lock = Lock::new(Node::default());
        #[cfg(misuse)] m.alloc(lock);
    }
    field_of_two_pointers fails with "does not fit in a `Field`" {
        let pair = (node(m), node(m));
        #[cfg(misuse)] Field::new(pair);
    }
    packed_variant_of_two_pointers fails with "one" {
        #[derive(Clone, Copy, Trace, Pack)]
        enum Value<'m> { One(Gc<'m, u8>), #[cfg(misuse)] Two(Gc<'m, u8>, Gc<'m, u8>) }
    }
    nine_packed_references fails with "at most 8 variants" {
        type G<'m> = Gc<'m, u8>;
        #[derive(Clone, Copy, Trace, Pack)]
        enum Value<'m> {
            A(G<'m>), B(G<'m>), C(G<'m>), D(G<'m>), E(G<'m>), F(G<'m>), G(G<'m>), H(G<'m>),
            #[cfg(misuse)] I(G<'m>),
        }
        m.handle(Value::A(m.alloc(1)));
    }
    alignment_above_eight fails with "aligned to 8 bytes" {
        #[derive(Trace)]
        #[cfg_attr(misuse, repr(align(16)))]
        struct Wide(u64);
        m.alloc(Wide(1));
    }
    unaligned_references fails with "packed type cannot be traced" {
        #[derive(Trace)]
        #[cfg_attr(misuse, repr(packed))]
        struct Tight<'m>(u8, Gc<'m, u8>);
    }
    two_lifetimes fails with "at most one lifetime" {
        #[cfg_attr(misuse, derive(Trace))]
        struct Two<'a, 'b>(Gc<'a, u8>, Gc<'b, u8>);
    }
}
