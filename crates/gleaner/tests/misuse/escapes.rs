//! References that get out of the collector's sight, or under the wrong brand.

crate::misuses! {
    gc_returned_from_attach fails with "lifetime may not live long enough" {
        Heap::new(Options::new()).unwrap().attach(|m| {
            let gc = node(m);
            #[cfg(misuse)] return gc;
        });
    }
    gc_in_a_thread_local fails with "E0521" {
        thread_local!(static KEPT: Cell<Option<Gc<'static, u8>>> = Cell::new(None));
        #[cfg(misuse)] KEPT.set(Some(m.alloc(1)));
    }
    gc_in_a_box_of_any fails with "lifetime may not live long enough" {
        let gc = node(m);
        #[cfg(misuse)] keep::<Box<dyn Any>>(Box::new(gc));
    }
    gc_in_a_leaf fails with "E0521" {
        let leaf = Leaf(node(m));
        #[cfg(misuse)] m.alloc(leaf);
    }
    gc_in_a_closure_in_a_leaf fails with "E0521" {
        let gc = node(m);
        m.alloc(Leaf(move || { #[cfg(misuse)] keep(gc); }));
    }
    static_node_allocated fails with "E0521" {
        let empty: Node<'static> = Node::default();
        #[cfg(misuse)] m.alloc::<Node<'static>>(empty);
    }
    static_node_rooted fails with "E0521" {
        let empty: Node<'static> = Node::default();
        #[cfg(misuse)] m.root::<Node<'static>>(empty);
    }
    static_node_by_downcast fails with "E0521" {
        let erased = Gc::erase(node(m));
        #[cfg(misuse)] Gc::downcast::<Node<'static>>(erased);
    }
    static_node_by_pinning fails with "E0521" {
        let gc = node(m);
        #[cfg(misuse)] m.pin(gc);
    }
    allocated_as_static_trait_object fails with "E0521" {
        trait Call<'m> {}
        gc_dyn!(Call<'m>);
        impl<'m> Call<'m> for u8 {}
        alloc_dyn!(m, 1_u8 => dyn Call);
        #[cfg(misuse)] alloc_dyn!(m, 1_u8 => dyn Call<'static> + 'static);
    }
    trait_object_through_deref fails with "E0277" {
        trait Call<'m> {}
        gc_dyn!(Call<'m>);
        impl<'m> Call<'m> for u8 {}
        #[cfg(misuse)] alloc_dyn!(m, Box::new(1_u8) => dyn Call);
    }
    inner_heap_pointer_in_outer_object fails with "E0521" {
        let outer = node(m);
        Heap::new(Options::new()).unwrap().attach(|inner| {
            #[cfg(misuse)] outer.next.set(inner, Some(node(inner)));
        });
    }
    root_that_lends_its_contents fails with "E0614" {
        let root = m.root(node(m));
        #[cfg(misuse)] keep(&*root);
    }
    pinned_value_that_needs_dropping fails with "cannot be pinned" {
        let text = m.alloc(String::new());
        #[cfg(misuse)] m.pin(text);
    }
}
