//! Many objects with destructors or finalizers.

use std::cell::Cell;

use gleaner::{FinalizationQueue, Leaf, Mutator, OutOfMemory};

use super::{Meter, Outcome, Table, collect_until, repeat, table};

thread_local! {
    static DROPPED: Cell<usize> = const { Cell::new(0) };
}

/// A string that counts its drop.
struct Text(String);

impl Drop for Text {
    fn drop(&mut self) {
        DROPPED.set(DROPPED.get() + 1);
    }
}

fn store_text(m: &Mutator, texts: &Table, index: usize) -> Result<(), gleaner::Full> {
    texts.set(m, index, m.alloc(Leaf(Text(index.to_string()))));
    Ok(())
}

fn fill(m: &mut Mutator, meter: &mut Meter, n: usize) -> Result<Table, OutOfMemory> {
    DROPPED.set(0);
    let texts = table(m, meter, n)?;
    repeat(m, meter, n, |m, _, index| store_text(m, &texts, index))?;
    Ok(texts)
}

pub fn strings(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let texts = fill(m, meter, n)?;
    repeat(m, meter, 2 * n, |m, meter, _| store_text(m, &texts, meter.random.usize(..n)))?;
    meter.stop(3 * n);
    assert!(DROPPED.get() <= 2 * n, "a live string was dropped");
    (0..n).for_each(|index| assert_eq!(texts.get::<Leaf<Text>>(m, index).0.0.parse(), Ok(index)));
    Ok(())
}

pub fn strings_die(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let texts = fill(m, meter, n)?;
    assert_eq!(DROPPED.get(), 0);
    drop(texts);
    collect_until(m, meter, |_| DROPPED.get() >= n)?;
    meter.stop(n);
    assert_eq!(DROPPED.get(), n);
    Ok(())
}

pub fn finalizers(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let (held, queue) = (table(m, meter, n)?, FinalizationQueue::<usize>::new(m));
    let mut is_delivered = vec![false; 3 * n];
    repeat(m, meter, 3 * n, |m, _, serial| {
        let object = m.alloc(serial);
        queue.register(m, object);
        held.set(m, serial % n, object);
        for dead in std::iter::from_fn(|| queue.pop(m)).take(2) {
            assert!(*dead + n <= serial, "a live object was delivered");
            assert!(!std::mem::replace(&mut is_delivered[*dead], true), "an object was delivered twice");
        }
        Ok(())
    })?;
    meter.stop(3 * n);
    (0..n).for_each(|index| assert_eq!(*held.get::<usize>(m, index), 2 * n + index));
    Ok(())
}
