#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    rowpane_fuzz::index_file(bytes);
});
