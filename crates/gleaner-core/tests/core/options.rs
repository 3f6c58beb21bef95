use std::time::Duration;

use gleaner_core::memory::Bytes;
use gleaner_core::options::Options;

fn error_of(list: &str) -> String {
    Options::new().apply(list).expect_err(list).to_string()
}

#[test]
fn sizes_are_read_as_people_type_them() {
    for size in ["512m", "512M", "512 MiB", "512mb", "0.5g", "524288k", "536870912", " 512m\r"] {
        let options = Options::new().apply(&format!("heap={size}")).unwrap();
        assert_eq!(options.settings().heap, Some(Bytes::mib(512)), "{size:?}");
    }
}

#[test]
fn times_are_read_as_people_type_them() {
    for time in ["2.5ms", "2.5", "2500us", "2.5 ms", "0.0025s", "2.5MS"] {
        let options = Options::new().set("pause-goal", time).unwrap();
        assert_eq!(options.settings().pause_goal, Some(Duration::from_micros(2500)), "{time:?}");
    }
}

#[test]
fn a_list_survives_spaces_case_line_ends_and_a_byte_order_mark() {
    let options = Options::new()
        .apply("\u{feff} Heap = 8m ,, WORKERS=2\r\nfail_evacuation=3,verify,log=off\r\n")
        .unwrap();
    let settings = options.settings();
    assert_eq!(
        (settings.heap, settings.workers, settings.fail_evacuation),
        (Some(Bytes::mib(8)), Some(2), Some(3))
    );
    assert!(settings.verify && !settings.log);
}

#[test]
fn a_later_item_overrides_an_earlier_one() {
    let options = Options::new().heap(Bytes::mib(8)).stress(5).apply("heap=auto,stress=off").unwrap();
    assert_eq!((options.settings().heap, options.settings().stress), (None, None));
}

#[test]
fn each_bad_item_is_named_with_its_cause() {
    for (item, cause) in [
        ("haep=1g", "the options are heap, workers"),
        ("heap", "expected a size"),
        ("heap=lots", "expected a size"),
        ("heap=-1g", "expected a size"),
        ("heap=99999999999999999999g", "overflows"),
        ("heap=512", "from 1.0 MiB to 1.0 TiB, not 512 B"),
        ("workers=0", "from 1 to 1024"),
        ("workers=99999999999999999999999", "overflows"),
        ("stress", "whole number"),
        ("verify=perhaps", "on, off"),
        ("pause-goal=soon", "such as 10ms"),
        ("pause-goal=0", "it must be from"),
        ("region=48k", "power of two"),
        ("sample-every=0", "from 1 B to 64.0 MiB"),
        ("profile-every=1us", "it must be from 10ms"),
    ] {
        let message = error_of(&format!("log,{item}"));
        assert!(message.contains(&format!("`{item}`")) && message.contains(cause), "{message}");
    }
}

#[test]
fn values_from_the_builder_are_checked_too() {
    let message = Options::new().ignore_env().workers(0).resolve().unwrap_err().to_string();
    assert!(message.contains("workers=0"), "{message}");
}

#[test]
fn control_characters_in_an_option_stay_text() {
    assert!(error_of("he\u{1b}[2Jap=1").contains(r"he\u{1b}[2Jap"));
}
