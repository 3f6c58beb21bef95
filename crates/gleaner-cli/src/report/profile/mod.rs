//! The report of a heap profile.

mod difference;
mod findings;
mod flame;
mod read;
mod sites;

use std::time::Duration;

use flame::View;
use gleaner_core::memory::Bytes;
use read::Measure::{Alive, Allocated, Copied, Lifetime, Objects, ObjectsAlive, Pending};
use read::{HeapProfile, Measure, Names};
use sites::{Site, sites, top};

use super::document::Column::{Figures, Shares, Words};
use super::document::{Document, Section};
use super::units::{number, percent, time};

const MOST_ROWS: usize = 15;

fn size(bytes: f64) -> String {
    Bytes::new(bytes as usize).to_string()
}

fn objects(count: f64) -> String {
    number(count as u64)
}

/// An error comes with the index of the file that it is about.
pub(super) fn compare(contents: [&[u8]; 2]) -> Result<Document, (usize, String)> {
    let mut names = Names::new();
    let [earlier, later] =
        [0, 1].map(|which| HeapProfile::read(contents[which], &mut names).map_err(|it| (which, it)));
    Ok(difference::explain(&earlier?, &later?, &mut names))
}

pub(super) fn explain(contents: &[u8]) -> Result<Document, String> {
    let mut names = Names::new();
    let heap = HeapProfile::read(contents, &mut names)?;
    let views = [
        ("Bytes allocated", Allocated),
        ("Bytes alive", Alive),
        ("Bytes copied", Copied),
        ("Objects allocated", Objects),
    ];
    let flame = flame::section(
        &[&heap],
        &views.map(|(label, measure)| View { label, measure, shown: 0 }),
        &mut names,
    );
    let sites = sites(&heap);
    let sites: Vec<_> = sites.values().collect();

    let total = &heap.total;
    let mut facts = vec![
        ("Allocated", size(total[Allocated])),
        ("Objects allocated", objects(total[Objects])),
        ("Alive", size(total[Alive])),
    ];
    let optional = [("Not yet examined", total[Pending]), ("Copied", total[Copied])];
    facts.extend(
        optional.into_iter().filter(|&(_, bytes)| bytes > 0.0).map(|(label, bytes)| (label, size(bytes))),
    );
    facts.extend(heap.collections[0].map(|count| ("Collections", number(count))));
    facts.extend([("Run time", time(heap.duration)), ("One sample in", heap.period.to_string())]);
    let mut notices = heap.notices.clone();
    if heap.collections[0] == Some(0) && total[Allocated] > 0.0 {
        notices.push(
            "No collection had run, so no object is known to be alive. Have the program collect, or give it a \
             smaller heap."
                .into(),
        );
    }
    Ok(Document {
        title: heap
            .program
            .as_ref()
            .map_or("Heap profile".into(), |program| format!("Heap profile of {program}")),
        notices,
        facts,
        findings: findings::all(&heap, &sites, &names),
        sections: [flame].into_iter().chain(tables(&heap, &sites, &names)).flatten().collect(),
    })
}

fn tables(heap: &HeapProfile, sites: &[&Site<'_>], names: &Names) -> [Option<Section>; 4] {
    let label = |site: &Site<'_>, measure| match site.types(measure, names) {
        types if types.is_empty() => site.frame.describe(names),
        types => format!("{}: {types}", site.frame.describe(names)),
    };
    let rows = |bytes: Measure, count: Option<Measure>| {
        top(sites, MOST_ROWS, |site| site.values[bytes]).into_iter().map(move |site| {
            let figures = [percent(site.values[bytes] / heap.total[bytes]), size(site.values[bytes])];
            figures
                .into_iter()
                .chain(count.map(|it| objects(site.values[it])))
                .chain([label(site, bytes)])
                .collect()
        })
    };
    // The mean of a sample or two says little.
    let least = (3.0 * heap.period.get() as f64).min(heap.total[Allocated] / 100.0);
    let seconds = |site: &Site<'_>| site.values[Lifetime] / site.values[Objects].max(1.0) / 1000.0;
    let long_lived =
        top(sites.iter().filter(|site| site.values[Allocated] >= least), MOST_ROWS, |it| seconds(it));
    let lifetime = |site: &&Site<'_>| {
        let mean = time(Duration::try_from_secs_f64(seconds(site)).unwrap_or(Duration::MAX));
        let alive = percent((site.values[Alive] / site.values[Allocated].max(1.0)).min(1.0));
        vec![mean, alive, size(site.values[Allocated]), label(site, Allocated)]
    };
    // Names come last, since a long one would push the figures aside.
    let columns = &[Shares("share"), Figures("bytes"), Figures("objects"), Words("site")];
    [
        Section::table(
            "Sites by bytes allocated",
            "A site is the line that allocated. All figures are estimates from samples.",
            columns,
            rows(Allocated, Some(Objects)),
        ),
        Section::table(
            "Sites by bytes alive",
            "An object is alive if it survived the last collection that examined it.",
            columns,
            rows(Alive, Some(ObjectsAlive)),
        ),
        Section::table(
            "Sites by lifetime",
            "The mean time until an object was found dead or freed, or until the profile was written.",
            &[Figures("lifetime"), Figures("still alive"), Figures("allocated"), Words("site")],
            long_lived.into_iter().map(lifetime),
        ),
        Section::table(
            "Sites by bytes copied",
            "An object counts each time that a pause moves it.",
            &[Shares("share"), Figures("bytes"), Words("site")],
            rows(Copied, None),
        ),
    ]
}
