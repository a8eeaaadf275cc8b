"""A roll only chooses whose turn joins the queue. That turn is then own work like any other."""
