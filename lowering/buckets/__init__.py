"""One program for a range of sizes: axes are padded to capacities, and real sizes become feeds."""
