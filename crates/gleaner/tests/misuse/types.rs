//! Types that the collector could not trace, or could not keep a barrier on, in expressions.
//! `messages.txt` has those in declarations.

crate::misuses! {
    static_borrow_of_a_gc_in_a_leaf fails with "E0491" {
        #[derive(Trace)]
        struct Holder<'m>(Gc<'m, u8>, #[cfg(misuse)] Leaf<&'static Gc<'m, u8>>);
    }
    gc_as_a_hashed_key fails with "E0277" {
        let gc = node(m);
        #[cfg(misuse)] HashMap::from([(gc, 1)]);
    }
    gc_as_an_ordered_key fails with "E0277" {
        let gc = node(m);
        #[cfg(misuse)] BTreeMap::from([(gc, 1)]);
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
}
