//! Renders the input as Markdown, with tables and footnotes.
#![no_main]

use pulldown_cmark::{Options, Parser, html};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let text = String::from_utf8_lossy(data);
    let parser = Parser::new_ext(&text, Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES);
    html::push_html(&mut String::new(), parser);
});
