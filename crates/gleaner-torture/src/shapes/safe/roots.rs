//! Many roots and handles, or big ones.

use gleaner::{Gc, Handle, Mutator, OutOfMemory, Root};

use super::{Meter, Outcome, repeat, rounds};

type Number = Gc<'static, usize>;

fn root_vec(m: &mut Mutator, meter: &mut Meter, n: usize) -> Result<Root<Vec<Number>>, OutOfMemory> {
    let mut vec = m.root(Vec::<Gc<'_, usize>>::with_capacity(n + 1));
    repeat(m, meter, n, |m, _, index| m.try_alloc(index).map(|object| vec.get_mut(m).push(object)))?;
    Ok(vec)
}

pub fn vec(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let vec = root_vec(m, meter, n)?;
    rounds(m, meter, |m, _| assert_eq!(*vec.get(m)[n / 2], n / 2))?;
    assert!(vec.get(m).iter().map(|object| **object).eq(0..n));
    Ok(())
}

pub fn stack(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let mut stack = root_vec(m, meter, n)?;
    let count = rounds(m, meter, |m, _| {
        let stack = stack.get_mut(m);
        stack[n - 1] = m.alloc(*stack[n - 1] + 1);
    })?;
    assert!(stack.get(m).iter().map(|object| **object).eq((0..n - 1).chain([n - 1 + count])));
    Ok(())
}

pub fn many(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let mut roots = Vec::with_capacity(n);
    repeat(m, meter, n, |m, _, index| m.try_alloc(index).map(|object| roots.push(m.root(object))))?;
    rounds(m, meter, |_, _| {})?;
    assert!(roots.iter().map(|root| **root.get(m)).eq(0..n));
    Ok(())
}

fn make_handles(m: &mut Mutator, meter: &mut Meter, n: usize) -> Result<Vec<Handle<Number>>, OutOfMemory> {
    let mut handles = Vec::with_capacity(n);
    repeat(m, meter, n, |m, _, index| m.try_alloc(index).map(|object| handles.push(m.handle(object))))?;
    Ok(handles)
}

pub fn handles(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let handles = make_handles(m, meter, n)?;
    rounds(m, meter, |_, _| {})?;
    assert!(handles.iter().map(|handle| *handle.get(m)).eq(0..n));
    Ok(())
}

pub fn handles_turn(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let mut handles = make_handles(m, meter, n)?;
    rounds(m, meter, |m, meter| {
        let index = meter.random.usize(..n);
        handles[index] = m.handle(m.alloc(index));
    })?;
    assert!(handles.iter().map(|handle| *handle.get(m)).eq(0..n));
    Ok(())
}

pub fn handles_dropped(m: &mut Mutator, meter: &mut Meter, n: usize) -> Outcome {
    let mut handles = make_handles(m, meter, n)?;
    let last = handles.pop().expect("a size is not zero");
    meter.without_stall(|| drop(handles));
    rounds(m, meter, |_, _| {})?;
    assert_eq!(*last.get(m), n - 1);
    Ok(())
}
