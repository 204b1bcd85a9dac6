//! Reads the input as XML, with every tag's attributes.
#![no_main]

use quick_xml::events::Event;
use quick_xml::reader::Reader;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (mut reader, mut buffer) = (Reader::from_reader(data), Vec::new());
    loop {
        #[cfg(feature = "current")]
        let event = reader.read_event_into(&mut buffer);
        #[cfg(not(feature = "current"))]
        let event = reader.read_event(&mut buffer);
        match event {
            Ok(Event::Eof) | Err(_) => break,
            Ok(Event::Start(tag) | Event::Empty(tag)) => _ = tag.attributes().map_while(Result::ok).count(),
            Ok(Event::Decl(declaration)) => _ = (declaration.version(), declaration.standalone()),
            Ok(_) => {}
        }
    }
});
