//! Sums up ratios that were measured in pairs.

/// With its 95% interval.
pub fn geometric_mean(ratios: impl IntoIterator<Item = f64>) -> String {
    let logs: Vec<f64> = ratios.into_iter().map(f64::ln).collect();
    let count = logs.len() as f64;
    let mean = logs.iter().sum::<f64>() / count;
    let error = (logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0) / count).sqrt();
    // Student's t, close enough from five pairs on.
    let margin = (1.96 + 2.9 / (count - 1.0)) * error;
    let verdict = if mean.abs() <= margin { ", within noise" } else { "" };
    format!("{:.3} ({:.3} to {:.3}{verdict})", mean.exp(), (mean - margin).exp(), (mean + margin).exp())
}
