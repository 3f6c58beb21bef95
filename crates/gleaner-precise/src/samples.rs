//! Following sampled objects through pauses, until they die.
//!
//! A pause looks at the samples once its trace is done, so tracing itself knows nothing of them. A sample that
//! survives was scanned by that trace, which is what layout statistics count.

use std::time::Instant;

use gleaner_core::memory::Addr;
use gleaner_core::observe::profile::{Sample, Update};
use gleaner_core::observe::{LayoutCounts, Observers};
use gleaner_core::options::Settings;
use gleaner_core::sync::Mutex;
use gleaner_core::trace::BatchStorage;

use crate::compact::Relocation;
use crate::layouts::layout_of;
use crate::region::{Attributes, Memory};
use crate::{Object, Runtime};

/// Only running threads and pauses take its locks, so they are free at a fork.
pub(crate) struct Samples {
    lists: Mutex<Lists>,
    pub(crate) layouts: Option<std::sync::Arc<Mutex<LayoutCounts>>>,
}

#[derive(Default)]
struct Lists {
    /// The young objects, and all that are new since the last pause.
    recent: Vec<Sampled>,
    old: Vec<Sampled>,
}

struct Sampled {
    object: Object,
    sample: Sample,
    /// When it was allocated, or a little later but before any pause.
    born: Instant,
}

impl Samples {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { lists: Mutex::default(), layouts: settings.layout_stats.as_ref().map(|_| Default::default()) }
    }

    /// Follows a new object, if `record` makes a sample of it and the lists have room.
    pub(crate) fn add(&self, object: Object, record: impl FnOnce() -> Option<Sample>) {
        let has_room = || {
            let Lists { recent, old } = &mut *self.lists.lock();
            // Room in both, so that a pause does not have to find any.
            recent.try_reserve(1).and_then(|()| old.try_reserve(recent.len() + 1)).is_ok()
        };
        if let Some(sample) = has_room().then(record).flatten() {
            self.lists.lock().recent.push(Sampled { object, sample, born: Instant::now() });
        }
    }
}

/// Tells the profile and the layout statistics what a trace has found.
struct Reporter<'a, 'b> {
    profile: &'a mut Update<'b>,
    layouts: Option<(&'a mut LayoutCounts, Box<BatchStorage>)>,
}

impl Reporter<'_, '_> {
    /// `place` is where the object is now, or `None` if it is dead. Returns whether it lives.
    ///
    /// # Safety
    /// The world must be stopped, and the object be whole at `place`.
    unsafe fn report<R: Runtime>(&mut self, each: &mut Sampled, place: Option<Addr>) -> bool {
        let Some(place) = place else {
            self.profile.died(&each.sample);
            return false;
        };
        self.profile.survived(&mut each.sample);
        self.relocate(each, place);
        if let Some((counts, batch)) = &mut self.layouts {
            // SAFETY: the world is stopped, and the object is whole at `place`, which `relocate` has just recorded.
            counts.add(unsafe { layout_of::<R>(each.object, batch) }, each.sample.weight());
        }
        true
    }

    fn relocate(&mut self, each: &mut Sampled, place: Addr) {
        if place != each.object.addr() {
            self.profile.copied(&each.sample);
            each.object = Object::at(place);
        }
    }
}

impl Samples {
    fn update(&self, observers: &Observers, work: impl FnOnce(&mut Lists, &mut Reporter<'_, '_>)) {
        let Some(profiler) = observers.profiler() else { return };
        let (mut lists, mut layouts) = (self.lists.lock(), self.layouts.as_ref().map(|it| it.lock()));
        let layouts = layouts.as_deref_mut().map(|counts| (counts, Box::default()));
        profiler.update(|profile| work(&mut lists, &mut Reporter { profile, layouts }));
    }

    /// # Safety
    /// An evacuation's trace must be complete, and what it condemned not yet released.
    pub(crate) unsafe fn follow_evacuated<R: Runtime>(
        &self,
        memory: &Memory,
        observers: &Observers,
        is_mixed: bool,
    ) {
        self.update(observers, |Lists { recent, old }, reporter| {
            let mut follow = |each: &mut Sampled| {
                let address = each.object.addr();
                // SAFETY: condemned memory is intact. An abandoned object is a filler, which has no destination.
                unsafe {
                    !memory.map.at(address).has(Attributes::CONDEMNED) || {
                        let header = each.object.header();
                        let is_kept = header.filler_size().is_none() && memory.is_valid(address);
                        reporter.report::<R>(each, header.destination(address).or(is_kept.then_some(address)))
                    }
                }
            };
            if is_mixed {
                old.retain_mut(&mut follow);
            }
            recent.retain_mut(follow);
            old.extend(
                recent.extract_if(.., |each| !memory.map.at(each.object.addr()).has(Attributes::YOUNG)),
            );
        });
    }

    /// Drops the samples that a marking did not reach. A concurrent one, which began at `began`, says nothing of
    /// young objects or of those allocated since. A full collection leaves every sample old.
    ///
    /// # Safety
    /// The world must be stopped and the marks complete, with nothing freed or moved yet.
    pub(crate) unsafe fn sweep<R: Runtime>(
        &self,
        memory: &Memory,
        observers: &Observers,
        began: Option<Instant>,
    ) {
        self.update(observers, |Lists { recent, old }, reporter| {
            if began.is_none() {
                old.append(recent);
            }
            old.retain_mut(|each| {
                let place = Some(each.object.addr()).filter(|&address| memory.is_marked(address));
                let is_newer = place.is_some() && began.is_some_and(|began| each.born >= began);
                // SAFETY: an object that is older than the marking has a mark only if the trace reached it.
                is_newer || unsafe { reporter.report::<R>(each, place) }
            });
        });
    }

    /// Follows the samples that [`sweep`](Self::sweep) has left to where compaction will put them.
    pub(crate) fn follow_compacted(&self, observers: &Observers, place_of: Relocation<'_>) {
        self.update(observers, |lists, reporter| {
            lists.old.iter_mut().for_each(|each| reporter.relocate(each, place_of(each.object.addr())));
        });
    }
}
