#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    rowpane_fuzz::catalog_cache(bytes);
});
