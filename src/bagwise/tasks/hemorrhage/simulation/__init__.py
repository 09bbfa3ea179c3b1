"""Simulated bleeds and look-alikes, painted into random crops of real heads."""
