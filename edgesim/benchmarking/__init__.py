"""The fixed protocol of `edgesim benchmark`: its data sets, baselines and leaderboard."""
