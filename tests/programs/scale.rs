//! A small crate for `kraken init`.

pub use inner::Scale;

mod inner {
    use std::fmt;
    use std::str::FromStr;

    pub struct Scale(Vec<u32>);

    impl FromStr for Scale {
        type Err = ();

        fn from_str(text: &str) -> Result<Self, ()> {
            let pitches = text.strip_prefix("scale:").ok_or(())?.split_terminator(',');
            pitches.map(|pitch| pitch.parse().map_err(drop)).collect::<Result<_, _>>().map(Self)
        }
    }

    impl fmt::Display for Scale {
        fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("scale:")?;
            self.0.iter().try_for_each(|pitch| write!(out, "{pitch},"))
        }
    }

    impl Scale {
        /// The planted bug is here.
        pub fn span(&self) -> u32 {
            let steps = self.0.windows(2).map(|pair| pair[0].abs_diff(pair[1]));
            let widest = steps.max().unwrap_or(0);
            assert!(widest != 77 || self.0.len() < 3);
            widest
        }

        /// # Panics
        ///
        /// If it is empty.
        pub fn first(&self) -> u32 {
            self.0.iter().copied().min().unwrap()
        }

        /// # Safety
        ///
        /// It must not be empty.
        pub unsafe fn raw(&self) -> u32 {
            *self.0.as_ptr()
        }
    }
}

#[test]
fn it_parses() {
    assert_eq!("scale:1,5,".parse::<Scale>().unwrap().span(), 4);
}
