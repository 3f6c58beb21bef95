//! References that are used after objects may have moved.

crate::misuses! {
    gc_after_safepoint fails with "E0502" {
        let gc = node(m);
        m.safepoint();
        #[cfg(misuse)] keep(gc);
    }
    borrow_after_safepoint fails with "E0502" {
        let value = &Gc::get(node(m)).value;
        m.safepoint();
        #[cfg(misuse)] keep(value);
    }
    field_value_after_safepoint fails with "E0502" {
        let next = node(m).next.get();
        m.safepoint();
        #[cfg(misuse)] keep(next);
    }
    handle_value_after_safepoint fails with "E0502" {
        let handle = m.handle(node(m));
        let value = handle.get(m);
        m.safepoint();
        #[cfg(misuse)] keep(value);
    }
    root_view_after_safepoint fails with "E0502" {
        let root = m.root(node(m));
        let view = root.get(m);
        m.safepoint();
        #[cfg(misuse)] keep(view);
    }
    guard_across_safepoint fails with "E0502" {
        let guard = m.alloc(Lock::new(vec![node(m)])).write(m);
        #[cfg(misuse)] m.safepoint();
    }
    gc_after_reserve fails with "E0502" {
        let gc = node(m);
        m.reserve(64_usize);
        #[cfg(misuse)] keep(gc);
    }
    weak_after_collect fails with "E0502" {
        let weak = Weak::new(m, node(m)).unwrap();
        m.collect(Request::Full);
        #[cfg(misuse)] keep(weak);
    }
    finalized_object_after_safepoint fails with "E0502" {
        let object = FinalizationQueue::<Node<'static>>::new(m).pop(m);
        m.safepoint();
        #[cfg(misuse)] keep(object);
    }
    dispatch_loop_that_does_not_reload fails with "E0502" {
        let mut root = m.root(vec![node(m)]);
        let mut stack = root.get_mut(m);
        loop {
            stack.push(node(m));
            if m.should_yield() {
                m.safepoint();
                #[cfg(not(misuse))] { stack = root.get_mut(m); }
            }
        }
    }
    gc_inside_blocking fails with "E0502" {
        let gc = node(m);
        m.blocking(|| { #[cfg(misuse)] keep(gc); });
    }
    root_read_inside_blocking fails with "E0502" {
        let root = m.root(node(m));
        m.blocking(|| { #[cfg(misuse)] keep(root.get(m)); });
    }
    assignment_through_a_gc fails with "E0594" {
        let mut gc = node(m);
        #[cfg(misuse)] { gc.value = 1; }
    }
}
