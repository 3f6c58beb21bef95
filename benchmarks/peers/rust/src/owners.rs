//! One module for each way to own a node. None spends time on freeing the tree that stays.

macro_rules! digest {
    () => {
        fn digest(node: &Node) -> u64 {
            let (Some(left), Some(right)) = (&node.left, &node.right) else { return node.value };
            let (left, right) = (digest(left), digest(right));
            node.value.wrapping_add(left.wrapping_mul(3)).wrapping_add(right.wrapping_mul(5))
        }
    };
}

macro_rules! owned_by {
    ($pointer:ident) => {
        struct Node {
            left: Option<$pointer<Node>>,
            right: Option<$pointer<Node>>,
            value: u64,
        }

        digest!();

        fn build(depth: u32, value: u64) -> $pointer<Node> {
            let child = |bit| (depth > 0).then(|| build(depth - 1, value << 1 | bit));
            $pointer::new(Node { left: child(0), right: child(1), value })
        }

        pub fn run(driver: &mut crate::Driver) {
            let kept = build(driver.deepest, driver.random());
            driver.churn(|depth, value| digest(&build(depth, value)));
            driver.emit(digest(&kept));
            std::mem::forget(kept);
        }
    };
}

pub mod boxed {
    owned_by!(Box);
}

pub mod counted {
    use std::rc::Rc;

    owned_by!(Rc);
}

/// No collector, so the limit: the arena is reset after each tree.
pub mod bumped {
    use bumpalo::Bump;

    struct Node<'a> {
        left: Option<&'a Node<'a>>,
        right: Option<&'a Node<'a>>,
        value: u64,
    }

    digest!();

    fn build(arena: &Bump, depth: u32, value: u64) -> &Node<'_> {
        let child = |bit| (depth > 0).then(|| build(arena, depth - 1, value << 1 | bit));
        arena.alloc(Node { left: child(0), right: child(1), value })
    }

    pub fn run(driver: &mut crate::Driver) {
        let (home, mut scratch) = (Bump::new(), Bump::new());
        let kept = build(&home, driver.deepest, driver.random());
        driver.churn(|depth, value| {
            scratch.reset();
            digest(build(&scratch, depth, value))
        });
        driver.emit(digest(kept));
        std::mem::forget(home);
    }
}

/// gc-arena with its default pacing. It can collect only between trees.
pub mod collected {
    use gc_arena::{Arena, Collect, Gc, Mutation, Rootable};

    #[derive(Collect)]
    #[collect(no_drop)]
    struct Node<'gc> {
        left: Option<Gc<'gc, Node<'gc>>>,
        right: Option<Gc<'gc, Node<'gc>>>,
        value: u64,
    }

    digest!();

    fn build<'gc>(mutation: &Mutation<'gc>, depth: u32, value: u64) -> Gc<'gc, Node<'gc>> {
        let child = |bit| (depth > 0).then(|| build(mutation, depth - 1, value << 1 | bit));
        Gc::new(mutation, Node { left: child(0), right: child(1), value })
    }

    pub fn run(driver: &mut crate::Driver) {
        let (deepest, value) = (driver.deepest, driver.random());
        let mut arena = Arena::<Rootable![Gc<'_, Node<'_>>]>::new(|mutation| build(mutation, deepest, value));
        driver.churn(|depth, value| {
            arena.collect_debt();
            arena.mutate(|mutation, _| digest(&build(mutation, depth, value)))
        });
        driver.emit(arena.mutate(|_, kept| digest(kept)));
        std::mem::forget(arena);
    }
}
