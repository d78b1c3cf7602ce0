"""Everything that is drawn or explained."""
