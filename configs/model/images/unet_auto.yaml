# Its levels follow data.size. At 32 pixels it is unet35m.
model: {}
