//! Things that reach a thread which may not have them.

crate::misuses! {
    gc_sent fails with "E0521" {
        let gc = node(shared);
        thread::scope(|scope| { scope.spawn(move || { #[cfg(misuse)] keep(gc); }); });
    }
    gc_lent fails with "E0521" {
        let gc = node(shared);
        thread::scope(|scope| { scope.spawn(|| { #[cfg(misuse)] keep(&gc); }); });
    }
    object_lent fails with "E0521" {
        let object = Gc::get(node(shared));
        thread::scope(|scope| { scope.spawn(move || { #[cfg(misuse)] keep(object); }); });
    }
    weak_sent fails with "E0521" {
        let weak = Weak::new(shared, node(shared)).unwrap();
        thread::scope(|scope| { scope.spawn(move || { #[cfg(misuse)] keep(weak); }); });
    }
    mutator_lent fails with "E0277" {
        thread::scope(|scope| { scope.spawn(|| { #[cfg(misuse)] shared.should_yield(); }); });
    }
    handle_sent fails with "E0277" {
        let handle = shared.handle(node(shared));
        thread::spawn(move || { #[cfg(misuse)] keep(handle); });
    }
    single_heap_sent fails with "E0277" {
        let heap = m.heap().clone();
        thread::spawn(move || { #[cfg(misuse)] keep(heap); });
    }
    root_holding_an_rc_sent fails with "E0277" {
        let root = shared.root(Rc::new(1));
        thread::spawn(move || { #[cfg(misuse)] keep(root); });
    }
    rc_in_a_shared_heap fails with "E0277" {
        m.alloc(Rc::new(1));
        #[cfg(misuse)] shared.alloc(Rc::new(1));
    }
    cell_in_a_shared_heap fails with "E0277" {
        m.alloc(Cell::new(1));
        #[cfg(misuse)] shared.alloc(Cell::new(1));
    }
    rc_in_a_movable_heap fails with "E0277" {
        Heap::new_movable(Options::new()).unwrap().attach(|m| {
            m.alloc(Cell::new(1));
            #[cfg(misuse)] m.alloc(Rc::new(1));
        });
    }
    movable_heap_lent fails with "E0277" {
        let heap = Heap::new_movable(Options::new()).unwrap();
        thread::scope(|scope| { scope.spawn(|| { #[cfg(misuse)] keep(&heap); }); });
    }
    movable_heap_cloned fails with "E0599" {
        let heap = Heap::new_movable(Options::new()).unwrap();
        #[cfg(misuse)] heap.clone();
    }
    cell_by_upcast_in_a_shared_heap fails with "E0277" {
        fn lend(_: &u8) -> &Cell<u8> { todo!() }
        Gc::upcast(m.alloc(1), m, lend);
        #[cfg(misuse)] Gc::upcast(shared.alloc(1), shared, lend);
    }
    cell_pinned fails with "E0277" {
        let cell = m.alloc(Cell::new(1));
        #[cfg(misuse)] m.pin(cell);
    }
}
