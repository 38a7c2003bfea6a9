#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    rowpane_fuzz::iso_time(bytes);
});
