//! Big containers, in the heap and behind a `Lock`.

use std::collections::HashMap;

use gleaner::{Gc, GcMap, GcVec, Lock, Mutator, Trace};

use super::{Meter, Outcome, ROUND, make_garbage, repeat, rounds, sum_below};

/// Adds `count` keys to a map that keeps the last `n`.
fn slide(m: &mut Mutator, meter: &mut Meter, n: usize, count: usize) -> Outcome {
    let map = m.root(GcMap::<usize, Gc<'_, usize>>::new());
    repeat(m, meter, count, |m, _, key| {
        map.get(m).insert(m, key, m.try_alloc(key)?)?;
        if let Some(oldest) = key.checked_sub(n) {
            assert_eq!(map.get(m).remove(m, oldest).as_deref(), Some(&oldest));
        }
        Ok(())
    })?;
    meter.stop(count);
    assert_eq!(map.get(m).len(), n);
    (count - n..count).for_each(|key| assert_eq!(map.get(m).get(m, key).as_deref(), Some(&key)));
    Ok(())
}

pub fn map_grows(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    slide(m, meter, n, n)
}

pub fn map_turns(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    slide(m, meter, n, 3 * n)
}

pub fn vec_grows(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let vec = m.root(GcVec::<Gc<'_, usize>>::new());
    repeat(m, meter, n, |m, _, index| vec.get(m).push(m, m.try_alloc(index)?))?;
    meter.stop(n);
    assert!(vec.get(m).iter().map(|object| *object).eq(0..n));
    Ok(())
}

pub fn lock_vec(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let vec = m.root(m.alloc(Lock::new(Vec::<Gc<'_, usize>>::with_capacity(n))));
    repeat(m, meter, n, |m, _, index| m.try_alloc(index).map(|object| vec.get(m).write(m).push(object)))?;
    rounds(m, meter, |m, meter| {
        let index = meter.random.usize(..n);
        vec.get(m).write(m)[index] = m.alloc(index);
    })?;
    assert!(vec.get(m).read(m).iter().map(|object| **object).eq(0..n));
    Ok(())
}

/// A script's value.
#[derive(Trace)]
enum Value<'m> {
    Number(usize),
    Boxed(Gc<'m, usize>),
}

pub fn lock_values(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    fn value(m: &Mutator, index: usize) -> Value<'_> {
        if index.is_multiple_of(4) { Value::Number(index) } else { Value::Boxed(m.alloc(index)) }
    }
    let vec = m.root(m.alloc(Lock::new(Vec::<Value<'_>>::with_capacity(n))));
    repeat(m, meter, n, |m, _, index| {
        vec.get(m).write(m).push(value(m, index));
        Ok(())
    })?;
    rounds(m, meter, |m, meter| {
        let index = meter.random.usize(..n);
        vec.get(m).write(m)[index] = value(m, index);
    })?;
    let number = |value: &Value<'_>| match *value {
        Value::Number(number) => number,
        Value::Boxed(object) => *object,
    };
    assert!(vec.get(m).read(m).iter().map(number).eq(0..n));
    Ok(())
}

pub fn lock_map(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let map = meter.without_stall(|| HashMap::<usize, Gc<'_, usize>>::with_capacity(n));
    let map = m.root(m.alloc(Lock::new(map)));
    repeat(m, meter, n, |m, _, key| {
        m.try_alloc(key).map(|object| _ = map.get(m).write(m).insert(key, object))
    })?;
    rounds(m, meter, |m, meter| {
        let key = meter.random.usize(..n);
        map.get(m).write(m).insert(key, m.alloc(key));
    })?;
    let map = map.get(m).read(m);
    assert!(map.len() == n && map.iter().all(|(key, object)| *key == **object));
    Ok(())
}

pub fn lock_push(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let vec = m.root(m.alloc(Lock::new(Vec::<Gc<'_, usize>>::new())));
    for index in 0..n {
        vec.get(m).write(m).push(m.alloc(index));
        make_garbage(m, meter, ROUND / 8)?;
    }
    meter.stop(n);
    assert_eq!(vec.get(m).read(m).iter().map(|object| **object).sum::<usize>(), sum_below(n));
    Ok(())
}
