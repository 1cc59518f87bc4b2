"""Load series on a regular time grid."""
