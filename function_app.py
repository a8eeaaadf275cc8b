import gc

# Nearly all that loading makes lives for good, so collecting it only slows a cold start.
gc.disable()
try:
    from forewarn_control.hosts.functions import app as app
finally:
    gc.freeze()
    gc.enable()
