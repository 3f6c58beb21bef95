//! Many weak references and ephemerons.

use std::fmt::Write;

use gleaner::{Ephemeron, Gc, GcVec, InternTable, Mutator, OutOfMemory, Root, Weak, WeakMap};

use super::{Meter, Outcome, Table, collect_twice, repeat, table};

type Notes = Root<WeakMap<'static, usize, Gc<'static, usize>>>;

/// Adds `count` entries to a map, and holds the keys of the last `n`.
fn annotate(
    m: &mut Mutator,
    meter: &mut Meter,
    n: usize,
    count: usize,
) -> Result<(Table, Notes), OutOfMemory> {
    let (keys, notes) = (table(m, meter, n)?, m.root(WeakMap::<usize, Gc<'_, usize>>::new()));
    repeat(m, meter, count, |m, _, serial| {
        let key = m.try_alloc(serial)?;
        notes.get(m).insert(m, key, m.try_alloc(!serial)?)?;
        keys.set(m, serial % n, key);
        Ok(())
    })?;
    Ok((keys, notes))
}

pub fn map(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let (keys, notes) = annotate(m, meter, n, 3 * n)?;
    meter.stop(3 * n);
    for index in 0..n {
        assert_eq!(notes.get(m).get(m, keys.get(m, index)).as_deref(), Some(&!(2 * n + index)));
    }
    Ok(())
}

pub fn map_dies(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let (keys, notes) = annotate(m, meter, n, n)?;
    drop(keys);
    collect_twice(m, meter)?;
    // The map goes on being used, which is when it may drop the dead entries.
    let kept = table(m, meter, n / 4)?;
    repeat(m, meter, n / 4, |m, _, index| {
        let key = m.try_alloc(index)?;
        kept.set(m, index, key);
        notes.get(m).insert(m, key, key).map(drop)
    })?;
    meter.stop(n);
    assert_eq!(notes.get(m).iter(m).count(), n / 4);
    Ok(())
}

pub fn chain(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    // The links are made from the far end, so a marker that takes them in order finds no key marked.
    let links = m.root(GcVec::<Ephemeron<'_, usize, Gc<'_, usize>>>::new());
    let first = m.handle(m.alloc(0_usize));
    repeat(m, meter, n, |m, _, index| {
        let key = m.try_alloc(index + 1)?;
        links.get(m).push(m, Ephemeron::new(m, key, first.get(m))?)?;
        first.set(m, key);
        Ok(())
    })?;
    collect_twice(m, meter)?;
    meter.stop(n);
    for (index, link) in links.get(m).iter().enumerate() {
        assert_eq!(link.get(m).map(|(key, value)| (*key, *value)), Some((index + 1, index)));
    }
    Ok(())
}

pub fn weaks_die(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let (targets, weaks) = (table(m, meter, n)?, m.root(GcVec::<Weak<'_, usize>>::new()));
    m.retry(|m| meter.without_stall(|| weaks.get(m).reserve(m, n)))?;
    repeat(m, meter, n, |m, _, index| {
        let target = m.try_alloc(index)?;
        targets.set(m, index, target);
        weaks.get(m).push(m, Weak::new(m, target)?)
    })?;
    let spared = m.handle(targets.get::<usize>(m, n - 1));
    drop(targets);
    collect_twice(m, meter)?;
    let mut alive = 0;
    repeat(m, meter, n, |m, _, index| {
        alive += usize::from(weaks.get(m).get(index).and_then(|weak| weak.upgrade(m)).is_some());
        Ok(())
    })?;
    meter.stop(n);
    assert_eq!((alive, *spared.get(m)), (1, n - 1));
    Ok(())
}

pub fn intern(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let (held, names) = (table(m, meter, n)?, m.root(InternTable::<str>::new()));
    let mut name = String::new();
    repeat(m, meter, 3 * n, |m, _, serial| {
        name.clear();
        write!(name, "name{serial}").expect("a string takes any text");
        held.set(m, serial % n, names.get(m).intern(m, &name)?);
        Ok(())
    })?;
    meter.stop(3 * n);
    for index in 0..n {
        let found = names.get(m).get(m, format!("name{}", 2 * n + index).as_str());
        assert!(found.is_some_and(|found| Gc::ptr_eq(found, held.get::<str>(m, index))));
    }
    Ok(())
}
