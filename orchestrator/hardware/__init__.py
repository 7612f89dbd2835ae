"""What a node has, how a launch is given its share, and what the sensors say meanwhile."""
