"""Reapers that people apply as ReaperPolicy and ClusterReaperPolicy resources."""
