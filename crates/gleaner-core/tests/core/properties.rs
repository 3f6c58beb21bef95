//! What holds of the option parser and the side bitmap for any input.

use std::path::PathBuf;

use gleaner_core::memory::{Bitmap, Bytes};
use gleaner_core::options::Options;
use proptest::collection::vec;
use proptest::prelude::*;

const NAME: &str = "heap|workers|pause-goal|headroom|log|record|stress|region|eden|verify";
const VALUE: &str =
    r#"[-+]?[0-9]{0,22}(\.[0-9]{0,22})?(e-?[0-9]{1,4})? ?(k|MiB|t|ns|ms|s|h|y|")?|(?s:.{0,6})"#;
const BITS: usize = 400;

proptest! {
    #[test]
    fn any_list_is_valid_or_gets_one_line_of_text(
        items in vec((prop_oneof![4 => NAME, 1 => "(?s:.{0,6})"], VALUE), 1..3),
    ) {
        let list: String = items.iter().map(|(name, value)| format!("{name}={value},")).collect();
        match Options::new().ignore_env().apply(&list) {
            Ok(options) => prop_assert!(options.resolve().is_ok()),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control), "{error}"),
        }
    }

    #[test]
    fn a_size_means_the_same_however_it_is_typed(
        mib in 1..=1_usize << 20,
        name in "\u{feff}?[ \t]{0,2}[hH][eE][aA][pP] {0,2}= {0,2}",
        (unit, scale) in prop_oneof![("[bB]?", Just(1 << 20)), ("[kK](i?[bB])?", Just(1 << 10)), ("[mM](i?[bB])?", Just(1))],
        space in " ?",
        end in " ?(,|\r?\n)*",
    ) {
        let options = Options::new().apply(&format!("{name}{}{space}{unit}{end}", mib * scale));
        prop_assert_eq!(options.map(|options| options.settings().heap), Ok(Some(Bytes::mib(mib))));
    }

    #[test]
    fn any_file_name_survives_being_put_in_a_list(file in r#"([ ,="\r\n\t]|.){1,12}"#) {
        prop_assume!(!file.eq_ignore_ascii_case("off"));
        let options = Options::new().apply(&format!("log,{},verify", Options::item("record", &file)))?;
        prop_assert_eq!(&options.settings().record, &Some(PathBuf::from(file)));
        prop_assert!(options.settings().log && options.settings().verify);
    }

    #[test]
    fn a_bitmap_agrees_with_an_array_of_booleans(changes in vec((0..6, 0..BITS, 1..200_usize), 1..40)) {
        let (bitmap, mut twin) = (Bitmap::new(BITS).unwrap(), [false; BITS]);
        for (change, start, length) in changes {
            let bits = start..BITS.min(start + length);
            prop_assert_eq!(bitmap.first_set(bits.clone()), bits.clone().find(|&bit| twin[bit]));
            prop_assert_eq!(bitmap.first_clear(bits.clone()), bits.clone().find(|&bit| !twin[bit]));
            prop_assert_eq!(bitmap.last_set(bits.end), (0..bits.end).rfind(|&bit| twin[bit]));
            prop_assert_eq!(bitmap.count(bits.clone()), bits.clone().filter(|&bit| twin[bit]).count());
            match change {
                0 => bitmap.clear_range::<true>(bits.clone()),
                1 => bitmap.clear_range::<false>(bits.clone()),
                2 => bitmap.set_range::<true>(bits.clone()),
                3 => bitmap.set_range::<false>(bits.clone()),
                _ if twin[start] => {
                    prop_assert!(!bitmap.claim_range::<true>(start..start + 1));
                    prop_assert!(!bitmap.claim_range::<false>(bits));
                    continue;
                }
                4 => prop_assert!(bitmap.claim_range::<true>(bits.clone())),
                _ => prop_assert!(bitmap.claim_range::<false>(bits.clone())),
            }
            twin[bits].fill(change >= 2);
            prop_assert!((0..BITS).all(|bit| bitmap.get(bit) == twin[bit]));
        }
    }
}
