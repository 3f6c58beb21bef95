//! Reports of profiles that are made up, damaged or foreign.

use std::fs;

use gleaner_cli::profile::proto::{Function, Line, Location, Profile, Sample, ValueType};
use gleaner_cli::report::{compare, explain};
use gleaner_core::observe::profile::{COLLECTION_COMMENTS, SAMPLE_TYPES};

use super::MIB;
use crate::report::{assert_says, scratch, summary, words};
use crate::{failure, gleaner};

/// A site's name, and in MiB what it allocated, what was copied, and what was alive after each quarter. Last comes
/// its objects' mean lifetime in milliseconds.
type Site<'a> = (&'a str, i64, i64, [i64; 4], i64);

fn made_up(sites: &[Site<'_>]) -> Profile {
    let mut profile = Profile { strings: vec![Vec::new()], period: MIB / 2, ..Profile::default() };
    let mut string = |text: &str| {
        profile.strings.push(text.into());
        profile.strings.len() as i64 - 1
    };
    profile.sample_types =
        SAMPLE_TYPES.map(|(name, unit)| ValueType { name: string(name), unit: string(unit) }).into();
    for (id, &(name, allocated, copied, [first, second, third, alive], lifetime)) in (100..).zip(sites) {
        profile.functions.push(Function {
            id,
            name: string(name),
            file: string("/src/a.c"),
            ..Function::default()
        });
        let lines = vec![Line { function_id: id, line: 9, column: 0 }];
        profile.locations.push(Location { id, lines, ..Location::default() });
        let sizes = |sizes: &[i64]| sizes.iter().map(|size| size * MIB).collect();
        let values: [Vec<_>; 4] = [
            vec![allocated, allocated * MIB, alive],
            sizes(&[alive, 0, copied]),
            vec![allocated * lifetime],
            sizes(&[first, second, third]),
        ];
        profile.samples.push(Sample { location_ids: vec![id], values: values.concat(), labels: Vec::new() });
    }
    profile
}

fn bytes(profile: &Profile) -> Vec<u8> {
    let mut bytes = Vec::new();
    profile.write(&mut bytes).unwrap();
    bytes
}

const SITES: [Site<'_>; 6] = [
    ("table", 90, 10, [90, 90, 90, 90], 5000),
    ("leak", 40, 20, [10, 20, 30, 40], 2500),
    ("cache", 300, 170, [20, 50, 30, 60], 400),
    ("result", 50, 0, [0, 0, 10, 50], 600),
    ("trickle", 4, 0, [1, 2, 3, 4], 2400),
    ("scratch", 516, 0, [0; 4], 2),
];

#[test]
fn findings_name_only_the_site_that_keeps_growing_and_the_one_that_is_copied_most() {
    let text = summary(bytes(&made_up(&SITES)));
    assert_says(
        &text,
        &[
            "1. leak (a.c:9) keeps growing, and has 16% of what is alive.",
            "2. The objects of cache (a.c:9) cause 85% of the copying.",
            "3. scratch (a.c:9) allocates most, 52% of all bytes.",
            "Sites by bytes alive share bytes objects site 37% 90.0 MiB 90 table (a.c:9) 25%",
            "allocated site 5.00 s 100% 90.0 MiB table (a.c:9) 2.50 s 100% 40.0 MiB leak",
        ],
    );
}

#[test]
fn growth_is_doubted_if_old_objects_were_last_examined_early() {
    for (percent, is_doubted) in [(30, true), (70, false)] {
        let mut profile = made_up(&SITES);
        profile.comments.push(profile.strings.len() as i64);
        profile.strings.push(format!("{}{percent}", COLLECTION_COMMENTS[1]).into());
        assert_eq!(summary(bytes(&profile)).contains("some may be dead"), is_doubted);
    }
}

#[test]
fn two_profiles_show_what_changed_by_more_than_chance() {
    let later =
        [("new", 30, 0, [0, 0, 0, 30], 1), ("leak", 200, 0, [200; 4], 1), ("scratch", 530, 0, [0; 4], 1)];
    let [earlier, later] = [&SITES[..], &later].map(|sites| bytes(&made_up(sites)));
    let difference = |files| words(&compare(files).unwrap().to_text());
    assert_says(
        &difference([&earlier, &later]),
        &[
            "1. leak (a.c:9) has 160.0 MiB more alive.",
            "2. table (a.c:9) has 90.0 MiB less alive.",
            "+30.0 MiB 0 B 30.0 MiB new (a.c:9)",
            "Alive 244.0 MiB → 230.0 MiB (-14.0 MiB)",
        ],
    );
    let noisy =
        bytes(&made_up(&SITES.map(|(name, allocated, a, b, c)| (name, allocated + allocated / 30, a, b, c))));
    assert_says(&difference([&earlier, &noisy]), &["1. No site changed"]);
    assert!(matches!(compare([&earlier, b"[]"]), Err((1, problem)) if problem.contains("only profiles")));
}

#[test]
fn names_stay_text_in_the_page_and_in_the_terminal() {
    let file = bytes(&made_up(&[("</script></div><img src=x>\x1b[2J", 9, 9, [1, 3, 6, 9], 1)]));
    for document in
        [explain(file.clone(), None).unwrap(), compare([&bytes(&made_up(&SITES)), &file]).unwrap()]
    {
        let page = document.to_page();
        assert!(!page.contains("<img") && page.matches("</script>").count() == 1);
        assert!(!document.to_text().contains('\x1b'));
    }
}

#[test]
fn a_damaged_or_foreign_file_is_refused_with_its_cause() {
    let changed = |change: fn(&mut Profile)| {
        let mut profile = made_up(&SITES);
        change(&mut profile);
        bytes(&profile)
    };
    let gzip = |contents: &[u8]| {
        let mut packed = Vec::new();
        std::io::copy(&mut flate2::read::GzEncoder::new(contents, Default::default()), &mut packed).unwrap();
        packed
    };
    let (whole, unpacked) = (changed(|_| ()), prost::Message::encode_to_vec(&made_up(&SITES)));
    assert_eq!(summary(&*unpacked), summary(&*whole));
    let mut flipped = whole.clone();
    flipped[whole.len() - 6] ^= 1;
    let file = scratch().join("given.pb.gz");
    for (contents, cause) in [
        (whole[..whole.len() / 2].to_vec(), "was cut short"),
        (flipped, "is a damaged gzip file"),
        (gzip(b"[{\"name\":\"gc\"}]"), "holds no pprof profile"),
        (gzip(&[0; 17 << 20]), "unpacks to over 16.0 MiB"),
        (gzip(b""), "holds no pprof profile"),
        (gzip(&unpacked[..unpacked.len() - 9]), "is a damaged profile"),
        (changed(|it| it.strings[1] = "cpu".into()), "is a profile of [\"cpu\""),
        (changed(|it| it.samples[0].location_ids[0] = 7), "a location that it does not list"),
        (changed(|it| it.locations[0].lines[0].function_id = 7), "a function that it does not list"),
        (changed(|it| it.locations[0].mapping_id = 7), "a mapping that it does not list"),
        (changed(|it| it.functions[0].name = -1), "a name that it does not list"),
        (changed(|it| it.functions[1].id = 100), "used twice"),
        (changed(|it| it.samples[0].values.truncate(2)), "wrong number of values"),
        (changed(|it| it.samples[0].values[1] = -5), "negative values"),
    ] {
        fs::write(&file, contents).unwrap();
        assert_says(&failure(gleaner("report", "").arg(&file), 2), &["given.pb.gz", cause]);
    }
    fs::write(&file, "text").unwrap();
    assert_says(&failure(gleaner("symbolize", "").arg(&file), 2), &["given.pb.gz", "holds no pprof profile"]);
}

#[test]
fn random_damage_is_read_or_refused_without_a_panic() {
    let mut profile = made_up(&SITES);
    profile.samples[0].values.fill(i64::MAX);
    let (clean, mut random, mut read) =
        (prost::Message::encode_to_vec(&profile), fastrand::Rng::with_seed(1), 0);
    for _ in 0..2000 {
        let mut file = clean.clone();
        (0..random.usize(1..4)).for_each(|_| file[random.usize(..clean.len())] = random.u8(..));
        let documents = [compare([&clean, &file]).ok(), explain(file, None).ok()];
        read += documents.iter().flatten().filter(|it| it.to_page().len() > it.to_text().len()).count();
    }
    assert!((400..3600).contains(&read), "{read} were read");
}
