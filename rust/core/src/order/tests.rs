use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn lanes_of(epoch: &Epoch, cut: Cut) -> Vec<Vec<i64>> {
    let lane = |number| {
        let mut order = Order::new(epoch, cut, number..number + 1).unwrap();
        order.read(0..order.lane_lengths()[0]).unwrap()
    };
    (0..cut.lanes).map(lane).collect()
}

fn fresh(group_sizes: &[u64], shuffle: Shuffle, seed: u64) -> Epoch<'_> {
    Epoch { group_sizes, shuffle, seed, number: 0, history: &[] }
}

fn sizes() -> impl Strategy<Value = Vec<u64>> {
    prop::collection::vec(prop_oneof![6 => 0..5u64, 3 => 0..200u64, 1 => 0..9000u64], 1..50)
}

fn cut() -> impl Strategy<Value = Cut> {
    (1..9u64, prop_oneof![1..40u64, Just(u64::MAX)]).prop_map(|(lanes, mix)| Cut { lanes, mix })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn resizes_lose_and_repeat_nothing(
        sizes in sizes(),
        kind in 0..4usize,
        seed: u64,
        stops in prop::collection::vec((cut(), 0.0..1.1f64), 0..4),
        last in cut(),
    ) {
        let backwards = Shuffle::Within((0..sizes.len()).rev().collect());
        let shuffle = [Shuffle::Off, Shuffle::Groups, Shuffle::Samples, backwards][kind].clone();
        let (mut history, mut seen) = (Vec::new(), Vec::new());
        for (cut, share) in stops.into_iter().chain([(last, 2.0)]) {
            let epoch = Epoch { history: &history, ..fresh(&sizes, shuffle.clone(), seed) };
            let lanes = lanes_of(&epoch, cut);
            let longest = lanes.iter().map(Vec::len).max().unwrap();
            prop_assert!(lanes.iter().all(|lane| lane.len() + 1 >= longest));
            let consumed = (longest as f64 * share) as usize;
            seen.extend(lanes.iter().flat_map(|lane| lane.iter().take(consumed).copied()));
            history.push((cut, consumed as u64));
        }
        seen.sort_unstable();
        prop_assert!(seen.into_iter().eq(0..sizes.iter().sum::<u64>() as i64));
    }

    #[test]
    fn seeking_equals_reading_through(
        sizes in sizes(), cut in cut(), seed: u64, jumps in prop::collection::vec(0.0..1.0f64, 8),
    ) {
        let epoch = fresh(&sizes, Shuffle::Groups, seed);
        let whole = &lanes_of(&epoch, cut)[0];
        let mut order = Order::new(&epoch, cut, 0..1).unwrap();
        for jump in jumps {
            let start = (whole.len() as f64 * jump) as usize;
            let stop = whole.len().min(start + 100);
            prop_assert_eq!(&order.read(start as u64..stop as u64).unwrap(), &whole[start..stop]);
        }
    }

    #[test]
    fn a_wave_reads_only_its_ranges(sizes in sizes(), cut in cut(), seed: u64) {
        let mut order = Order::new(&fresh(&sizes, Shuffle::Groups, seed), cut, 0..1).unwrap();
        let mut position = 0;
        while let Some(Stretch { end, ranges }) = order.stretch(0, position, 1) {
            prop_assert!(ranges.len() as u64 <= cut.mix);
            let mut expected: Vec<_> = ranges.into_iter().flatten().map(|it| it as i64).collect();
            let mut read = order.read(position..end).unwrap();
            expected.sort_unstable();
            read.sort_unstable();
            prop_assert_eq!(read, expected);
            position = end;
        }
        prop_assert_eq!(position, order.lane_lengths()[0]);
    }
}

#[test]
fn short_lanes_repeat_their_last_sample() {
    let read = |size, lanes| {
        let cut = Cut { lanes, mix: 1 };
        Order::new(&fresh(&[size], Shuffle::Off, 0), cut, 0..lanes).unwrap().read(0..2).unwrap()
    };
    assert_eq!(read(5, 3), [0, 1, 2, 3, 4, 4]);
    assert_eq!(read(1, 2), [0, 0, 0, 0]);
}

#[test]
fn wide_waves_keep_neighbours_together() {
    let cut = Cut { lanes: 1, mix: 32 };
    let order = Order::new(&fresh(&[10; 640], Shuffle::Groups, 7), cut, 0..1).unwrap();
    let ranges = order.stretch(0, 0, 1).unwrap().ranges;
    let joined = ranges.windows(2).filter(|pair| pair[0].end == pair[1].start).count();
    assert!((22..=26).contains(&joined), "{joined} of {}", ranges.len());
}

#[test]
fn bad_settings_are_errors() {
    let one = Cut { lanes: 1, mix: 1 };
    let build = |sizes, shuffle, cut| Order::new(&fresh(sizes, shuffle, 0), cut, 0..1).is_ok();
    assert!(build(&[1, 2], Shuffle::Within(vec![1, 0]), one));
    assert!(!build(&[1, 2], Shuffle::Within(vec![1, 1]), one));
    assert!(!build(&[u64::MAX, 2], Shuffle::Off, one));
    assert!(!build(&[1], Shuffle::Off, Cut { lanes: 0, mix: 1 }));
    assert!(!build(&[1], Shuffle::Groups, Cut { lanes: 1, mix: 0 }));
}
