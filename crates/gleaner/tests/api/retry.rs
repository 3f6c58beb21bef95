//! Allocating an amount that is not known beforehand.

use std::rc::Rc;

use gleaner::{Full, Gc, Mutator, Request};

use crate::{MIB, assert_usable, checked, with};

/// Many small objects, of about `size` bytes in all.
fn rows(m: &Mutator, size: usize) -> Result<Gc<'_, [Gc<'_, [u8]>]>, Full> {
    m.try_alloc_slice(size / 1024, |row| m.alloc_slice_fill(1000, row as u8))
}

#[test]
fn an_attempt_that_fits_runs_once_and_collects_nothing() {
    with(checked().stress(1), |m| {
        let mut attempts = 0;
        m.retry(|m| rows(m, MIB).map(|_| attempts += 1)).unwrap();
        assert_eq!((attempts, m.heap().statistics().collections), (1, 0));
    });
}

#[test]
fn garbage_of_any_age_makes_way() {
    for is_old in [false, true] {
        with(checked(), |m| {
            let garbage = m.handle(rows(m, 20 * MIB).unwrap());
            if is_old {
                m.collect(Request::Full);
            }
            drop(garbage);
            assert!(rows(m, 20 * MIB).is_err());
            let kept = m.retry(|m| Ok(m.handle(rows(m, 20 * MIB)?))).unwrap();
            m.collect(Request::Full);
            assert!(kept.get(m).iter().enumerate().all(|(index, row)| row[999] == index as u8));
        });
    }
}

#[test]
fn what_cannot_fit_fails_after_a_full_collection() {
    with(checked(), |m| {
        let mut attempts = 0;
        let error = m.retry(|m| {
            attempts += 1;
            rows(m, 40 * MIB).map(drop)
        });
        assert!(error.unwrap_err().to_string().contains("after a full collection"));
        assert_eq!(attempts, 3);
        assert_usable(m);
    });
}

#[test]
fn an_object_above_the_limit_is_refused_at_once() {
    with(checked(), |m| {
        let error = m.retry(|m| m.alloc_slice_fill(40 * MIB, 0_u8).map(drop)).unwrap_err();
        assert!(error.to_string().contains("above the heap limit"));
        assert_eq!(m.heap().statistics().collections, 0);
    });
}

#[test]
fn a_slice_that_fails_half_way_drops_its_elements_once() {
    let witness = Rc::new(());
    with(checked(), |m| {
        let slice = m.try_alloc_slice(100, |_| Ok((witness.clone(), m.alloc_slice_fill(MIB, 0_u8)?)));
        assert!(slice.is_err());
        assert_eq!(Rc::strong_count(&witness), 1);
        assert_usable(m);
    });
    assert_eq!(Rc::strong_count(&witness), 1);
}
