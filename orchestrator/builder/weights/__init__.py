"""Download or copy real model weights for `--pretrained`, once, so that runs read them offline."""
