//! The ratio of a new figure to an old one, with an interval, from several runs on each side.
//!
//! Noise is assumed to be multiplicative, so the calculation uses logarithms. Each bound is the tighter of those from
//! two methods. Welch's t interval needs few runs, but one wild run ruins it. The interval of Mann and Whitney's rank
//! test takes no notice of such a run, but is unbounded with fewer than about five runs a side.

use distrs::StudentsT;

/// Past this many pairs of runs, the t interval is good enough alone.
const MOST_PAIRS: usize = 1600;

/// The median. Of two middle values, it is the lower.
pub fn median(mut values: Vec<u64>) -> Option<u64> {
    values.sort_unstable();
    values.get(values.len().saturating_sub(1) / 2).copied()
}

/// Computes intervals for a given number of old runs and of new runs.
pub struct Model {
    runs: [usize; 2],
    /// Entry `k` is the chance, if nothing has changed, that the new run is the smaller in at most `k` pairs of an old
    /// and a new run.
    rank_chances: Vec<f64>,
}

impl Model {
    pub fn new(runs: [usize; 2]) -> Self {
        let pairs = runs[0] * runs[1];
        let rank_chances = if pairs <= MOST_PAIRS { rank_chances(runs) } else { Vec::new() };
        Self { runs, rank_chances }
    }

    /// The least and the greatest ratio that the values allow. Each is wrong with about the chance
    /// `risk`. There is no interval without a second run on either side.
    pub fn interval(&self, values: &[Vec<u64>; 2], risk: f64) -> Option<[f64; 2]> {
        let logs = values
            .each_ref()
            .map(|side| Vec::from_iter(side.iter().map(|&it| (it.max(1) as f64).ln())));
        let [mut low, mut high] = t_interval(&logs, risk)?;
        let outside = self.rank_chances.iter().take_while(|&&chance| chance <= risk).count();
        if let Some(outside) =
            outside.checked_sub(1).filter(|_| logs.each_ref().map(Vec::len) == self.runs)
        {
            let differences =
                logs[0].iter().flat_map(|old| logs[1].iter().map(move |new| new - old));
            let mut differences = Vec::from_iter(differences);
            differences.sort_unstable_by(f64::total_cmp);
            (low, high) = (
                low.max(differences[outside]),
                high.min(differences[differences.len() - 1 - outside]),
            );
        }
        Some([low.min(high).exp(), high.max(low).exp()])
    }
}

fn t_interval(logs: &[Vec<f64>; 2], risk: f64) -> Option<[f64; 2]> {
    let counts = logs.each_ref().map(|side| side.len() as f64);
    (counts[0].min(counts[1]) >= 1.0 && counts[0].max(counts[1]) >= 2.0).then_some(())?;
    let means = [0, 1].map(|side| logs[side].iter().sum::<f64>() / counts[side]);
    let squares =
        [0, 1].map(|side| logs[side].iter().map(|it| (it - means[side]).powi(2)).sum::<f64>());
    let (variance, freedom) = match counts.contains(&1.0) {
        // A side with one run is taken to be as noisy as the other.
        true => {
            let freedom = counts[0] + counts[1] - 2.0;
            ((squares[0] + squares[1]) / freedom * (1.0 / counts[0] + 1.0 / counts[1]), freedom)
        }
        false => {
            let parts = [0, 1].map(|side| squares[side] / (counts[side] - 1.0) / counts[side]);
            let spread: f64 =
                [0, 1].map(|side| parts[side].powi(2) / (counts[side] - 1.0)).iter().sum();
            (parts[0] + parts[1], (parts[0] + parts[1]).powi(2) / spread)
        }
    };
    let margin = match variance > 1e-24 {
        true => StudentsT::ppf(1.0 - risk, freedom.max(1.0)) * variance.sqrt(),
        false => 0.0,
    };
    Some([means[1] - means[0] - margin, means[1] - means[0] + margin])
}

/// The cumulative distribution of Mann and Whitney's U, for `Model::rank_chances`. With no change, every ordering of
/// the runs is equally likely. The number of orderings with each value of U is a coefficient of a Gaussian binomial,
/// which is built up here one factor at a time.
fn rank_chances([old, new]: [usize; 2]) -> Vec<f64> {
    let mut orders = vec![0i128; old * new + 1];
    orders[0] = 1;
    for step in 1..=old.min(new) {
        let shift = old.max(new) + step;
        (shift..orders.len()).rev().for_each(|at| orders[at] -= orders[at - shift]);
        (step..orders.len()).for_each(|at| orders[at] += orders[at - step]);
    }
    let (all, mut so_far) = (orders.iter().sum::<i128>() as f64, 0);
    let chance = |count: &i128| {
        so_far += count;
        so_far as f64 / all
    };
    orders.iter().map(chance).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rank_chances_are_those_of_counting_every_order() {
        let mut orders = [0.0; 4 * 5 + 1];
        for is_new in (0u32..1 << 9).filter(|bits| bits.count_ones() == 5) {
            let olds_above = |place: u32| (place..9).filter(|it| is_new >> it & 1 == 0).count();
            let pairs: usize = (0..9).filter(|it| is_new >> it & 1 == 1).map(olds_above).sum();
            orders[pairs..].iter_mut().for_each(|count| *count += 1.0);
        }
        assert_eq!(rank_chances([4, 5]), orders.map(|count| count / 126.0));
        assert_eq!(rank_chances([40, 40]).last(), Some(&1.0));
    }

    #[test]
    fn an_interval_misses_the_true_ratio_about_as_often_as_it_says() {
        let (mut random, model) = (fastrand::Rng::with_seed(1), Model::new([5, 5]));
        let mut run = |scale: f64| {
            (scale * (0.1 * (0..12).map(|_| random.f64() - 0.5).sum::<f64>()).exp()) as u64
        };
        let mut misses = 0;
        for _ in 0..4000 {
            let values = [1e6, 1.3e6].map(|scale| Vec::from_iter((0..5).map(|_| run(scale))));
            misses += u32::from(model.interval(&values, 0.02).unwrap()[0] > 1.3);
        }
        assert!((50..120).contains(&misses), "{misses} of 4000, where 80 are expected");
    }

    #[test]
    fn one_wild_run_does_not_hide_a_shift() {
        let values = [vec![100, 101, 102, 103, 104], vec![130, 131, 132, 133, 900]];
        assert!(Model::new([5, 5]).interval(&values, 0.005).unwrap()[0] > 1.2);
        assert_eq!(Model::new([1, 1]).interval(&[vec![1], vec![2]], 0.05), None);
    }
}
